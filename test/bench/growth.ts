import { fileURLToPath } from 'node:url';
import { launch } from '../support/processes.js';
import { startRedis } from '../support/redis.js';
import { caller } from './support/drivers.js';
import { leaseIdOf } from './support/fill.js';
import { alternate, median, verdict } from './support/measure.js';
import { inParallel, withServers } from './support/servers.js';

const SIZES = { small: 100_000, large: 1_000_000 };
const keyOf = (index) => `/v1/keys/growth/${leaseIdOf(index)}`;

/** Each takes a caller and the index of a random lease and key. */
const OPERATIONS = {
  'grant and revoke': async (call) =>
    call('DELETE', `/v1/leases/${(await call('POST', '/v1/leases', { ttlMs: 60_000 })).id}`),
  renew: (call, index) => call('POST', `/v1/leases/${leaseIdOf(index)}/keepalive`),
  'read a lease': (call, index) => call('GET', `/v1/leases/${leaseIdOf(index)}?keys=true`),
  'write a key': (call, index) => call('PUT', keyOf(index), { value: 'again' }),
  'read a key': (call, index) => call('GET', keyOf(index)),
  'a page of leases': (call, _index, cursors) => nextPage(call, '/v1/leases', cursors),
  'a page of keys': (call, _index, cursors) => nextPage(call, '/v1/keys', cursors),
};

/** Walks on through the list, so that no page is warm from the call before. */
async function nextPage(call, path, cursors) {
  cursors[path] = (await call('GET', `${path}?cursor=${cursors[path] ?? ''}`)).nextCursor;
}

async function filled(kind, size) {
  const redis = kind === 'redis' ? await startRedis() : undefined;
  const program = fileURLToPath(new URL('support/filled-gateway.ts', import.meta.url));
  const gateway = launch(process.execPath, ['--import', 'tsx', program, `${size}`, redis?.url ?? 'memory']);
  const [url] = await gateway.printed(/http:\S+/, 600_000);
  return { url, stop: () => Promise.all([gateway.stop(), redis?.stop()]) };
}

function timer(server, size, operation, samples) {
  const [call, cursors] = [caller(server.url, 1), {}];
  const once = async () => {
    const start = performance.now();
    await operation(call, Math.floor(Math.random() * size), cursors);
    return performance.now() - start;
  };
  return async () => median(await inParallel(samples, once, 1));
}

export async function run() {
  for (const kind of ['memory', 'redis']) {
    await withServers(
      { small: () => filled(kind, SIZES.small), large: () => filled(kind, SIZES.large) },
      async (servers) => {
        const sizes = Object.entries(SIZES);
        console.log(`\nOn ${kind}, the time with 1,000,000 leases and keys, of that with 100,000`);
        for (const [title, operation] of Object.entries(OPERATIONS)) {
          const samples = title.includes('page') ? 20 : 200;
          const result = await alternate(
            Object.fromEntries(
              sizes.map(([name, size]) => [name, timer(servers[name], size, operation, samples)]),
            ),
            9,
          );
          verdict(`${title} (${result.median('large').toFixed(2)} ms)`, result.ratio('large', 'small'), {
            atMost: 1.5,
          });
        }
      },
    );
  }
}
