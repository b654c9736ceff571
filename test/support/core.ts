import { pino } from 'pino';
import { onTestFinished } from 'vitest';
import { createCore } from '../../src/core/index.js';

/** Core with no HTTP, for tests that must act within one turn of the event loop. It closes with the running test. */
export function testCore(store, options = {}) {
  const core = createCore(store, pino({ level: 'silent' }), options);
  core.start();
  onTestFinished(async () => {
    await core.resign();
    await core.close();
  });
  return core;
}
