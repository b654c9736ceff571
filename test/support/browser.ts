import { chromium } from 'playwright-core';
import { needProgram } from './processes.js';

/** The system's Chromium, headless. The caller closes it. */
export const launchBrowser = () =>
  chromium.launch({ executablePath: needProgram('chromium', 'chromium-browser', 'google-chrome') });
