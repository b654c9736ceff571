import { expect, onTestFinished, test } from 'vitest';
import { launchBrowser } from '../support/browser.js';
import { testGateway } from '../support/gateway.js';

test('/docs lists the operations in a browser, with nothing from outside and nothing blocked', async () => {
  const { url } = await testGateway('memory');
  const browser = await launchBrowser();
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  const faults = [];
  page.on(
    'request',
    (request) => /^(data:|http:\/\/127\.0\.0\.1)/.test(request.url()) || faults.push(request.url()),
  );
  page.on('console', (message) => message.type() === 'error' && faults.push(message.text()));

  const response = await page.goto(`${url}/docs`);
  await page.getByText('Grant a lease').waitFor();
  expect(faults).toEqual([]);
  expect(response.headers()['content-security-policy']).not.toContain('upgrade-insecure-requests');
});
