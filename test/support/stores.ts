import { randomUUID } from 'node:crypto';
import type { Store, StoreOptions } from '../../src/store/contract.js';
import { MemoryStore } from '../../src/store/memory/index.js';

/** A prefix that keeps a store apart from every other on the same Redis. */
export const randomPrefix = () => `test-${randomUUID()}`;

export const storeKinds = ['memory', 'redis'] as const;

/** Opens an empty store; on Redis, the run's shared one unless `url` names another. The caller closes it. */
export async function openStore(
  kind: (typeof storeKinds)[number],
  options: StoreOptions = {},
  url = process.env.TEST_REDIS_URL,
): Promise<Store> {
  if (kind === 'memory') return new MemoryStore(options);
  const { openRedisStore } = await import('../../src/store/redis/index.js');
  return openRedisStore({ url, prefix: randomPrefix(), callTimeoutMs: 30_000, ...options });
}
