import { expect, test } from 'vitest';
import { until } from '../support/processes.js';
import { startRedis } from '../support/redis.js';
import { addDocumentedUser, ask } from '../support/redis-admin.js';
import { forThisTest, get, grant, nextEpoch, openForThisTest, outcome, put } from '../support/redis-store.js';
import { caughtUp, startCluster } from '../support/redis-topologies.js';

test('each prefix finds its own shard, and follows its slot to another', async () => {
  const cluster = await forThisTest(startCluster());
  const owners = new Set();
  for (const prefix of ['a', 'b', 'c']) {
    await put(await openForThisTest(cluster.url, { prefix }), 'k', prefix);
    const { master } = await cluster.shardOf(prefix);
    expect(await ask(master, 'hexists', `{${prefix}}:values`, 'k')).toBe(1);
    owners.add(master);
  }
  expect(owners.size).toBe(3);

  const store = await openForThisTest(cluster.url, { prefix: 'a' });
  const { epoch } = await store.step();
  const { slot, master: from } = await cluster.shardOf('a');
  const to = cluster.masters.find((node) => node !== from);
  await expect(openForThisTest(to.url, { prefix: 'a' })).rejects.toThrow(/write redis\+cluster:/);

  await ask(to, 'cluster', 'setslot', slot, 'importing', from.id);
  await ask(from, 'cluster', 'setslot', slot, 'migrating', to.id);
  for (const key of await ask(from, 'cluster', 'getkeysinslot', slot, 100)) {
    await ask(from, 'migrate', '127.0.0.1', to.port, key, 0, 10_000);
    // Half a data set must never be taken for the whole, or for an empty one.
    expect(await outcome(put(store, 'k', 'midway'))).toBe('store_unavailable');
  }
  for (const node of [to, from]) await ask(node, 'cluster', 'setslot', slot, 'node', to.id);
  await nextEpoch(store, epoch);
  expect(await get(store, 'k')).toMatchObject({ value: 'a', version: 1 });
});

test('the store follows a failover, even from the only node that its URL names', async () => {
  const cluster = await forThisTest(startCluster());
  const { master, replica } = await cluster.shardOf('leasehold');
  await Promise.all([...cluster.masters, ...cluster.replicas].map(addDocumentedUser));
  const store = await openForThisTest(`redis+cluster://leasehold:PASSWORD@127.0.0.1:${master.port}`);
  const { epoch } = await grant(store, 'a');
  await caughtUp(replica, master);
  master.process.signal('SIGSTOP');

  await until(() => nextEpoch(store, epoch), 'the failover', 60_000);
  expect((await store.renew(['a'])).ttlsMs).toEqual([60_000]);
  await put(store, 'after');
  expect(await ask(replica, 'hexists', '{leasehold}:values', 'after')).toBe(1);
});

test('a cluster URL for a plain server is refused', async () => {
  const { port } = await forThisTest(startRedis());
  await expect(openForThisTest(`redis+cluster://127.0.0.1:${port}`)).rejects.toThrow(
    /cluster support disabled/,
  );
});
