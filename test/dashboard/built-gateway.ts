import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { distFolder } from '../support/cli.js';
import { httpClient } from '../support/http.js';
import { randomPrefix } from '../support/stores.js';

/** A gateway in this process, but from the built package, since only that has the dashboard. The caller closes it. */
export async function openBuiltGateway(kind, { storeOptions = {}, ...options } = {}) {
  const built = await import(pathToFileURL(join(distFolder(), 'index.js')).href);
  const redis = { url: process.env.TEST_REDIS_URL, prefix: randomPrefix(), callTimeoutMs: 30_000 };
  const store =
    kind === 'memory'
      ? new built.MemoryStore(storeOptions)
      : await built.openRedisStore({ ...redis, ...storeOptions });
  const gateway = await built.startGateway({ port: 0, store, ...options });
  return { ...gateway, ...httpClient(gateway.url), store, port: Number(new URL(gateway.url).port) };
}
