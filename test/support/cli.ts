import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { httpClient } from './http.js';
import { launch } from './processes.js';

/** The built package: the test run's own fresh build, or dist/ outside Vitest. */
export const distFolder = () =>
  process.env.TEST_DIST ?? fileURLToPath(new URL('../../dist', import.meta.url));

/** Starts the real command; `await leasehold(...).finished` gives `{ code, stdout, stderr }`. */
export const leasehold = (args: string[], options = {}) =>
  launch(process.execPath, [join(distFolder(), 'cli/main.js'), ...args], options);

/** `leasehold serve` as a process of its own, on a free port unless `args` name one. The caller stops it. */
export async function serve(args: string[] = [], options = {}) {
  const server = leasehold(['serve', '--port', '0', ...args], options);
  const [, url] = await server.printed(/listening on (https?:\/\/[^"\s]+)/, 60_000);
  return Object.assign(server, { url, ...httpClient(url) });
}
