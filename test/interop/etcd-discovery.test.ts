import { expect, onTestFinished, test } from 'vitest';
import { launchEtcd } from '../support/etcd.js';
import { etcdClient } from '../support/etcd-client.js';
import { testGateway } from '../support/gateway.js';
import { until } from '../support/processes.js';
import { storeKinds } from '../support/stores.js';

/** Holds back every join until `count` have come, so that each of those members first saw room for itself. */
function raceJoins(store, count) {
  const transact = store.transact.bind(store);
  let arrived = 0;
  store.transact = async (txn) => {
    if (txn.ops[0]?.op === 'put' && ++arrived < count)
      await until(() => arrived >= count, 'every join', 60_000);
    return transact(txn);
  };
}

test.each(storeKinds)('three real etcds form a cluster, and any more are left out (%s)', async (kind) => {
  const gateway = await testGateway(kind, { scheduler: false });
  const url = (await gateway.get('/discovery/new?size=3')).text;
  const start = async (name) => {
    const etcd = await launchEtcd(name, [`--discovery=${url}`, '--discovery-fallback=exit']);
    onTestFinished(() => etcd.stop());
    return { ...etcd, name };
  };
  const expectLeftOut = async ({ process }) => {
    expect((await process.finished).stderr).toContain('cluster is full');
  };

  const first = await start('a');
  await first.process.printed(/waiting for 2 more|waiting for peers/, 60_000);
  raceJoins(gateway.store, 3);
  const all = [first, ...(await Promise.all(['b', 'c', 'd'].map(start)))];
  const { members } = (await gateway.get(`/v1${new URL(url).pathname}?waitMs=60000`)).body;
  const names = members.map(({ name }) => name);
  const cluster = all.filter(({ name }) => names.includes(name));
  expect(cluster).toHaveLength(3);

  await expectLeftOut(all.find((etcd) => !cluster.includes(etcd)));
  await expectLeftOut(await start('late'));
  for (const etcd of cluster) await etcd.healthy();
  await until(async () => (await etcdClient(first.url).put('greeting', 'hello')).header);
  for (const etcd of cluster) {
    const client = etcdClient(etcd.url);
    await expect.poll(() => client.keys('g')).toEqual(['greeting']);
    const listed = (await client.post('cluster/member/list', {})).body.members;
    expect(listed.flatMap(({ peerURLs }) => peerURLs).sort()).toEqual(
      cluster.map(({ peerUrl }) => peerUrl).sort(),
    );
  }
});
