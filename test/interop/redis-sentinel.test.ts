import { expect, test } from 'vitest';
import { ask } from '../support/redis-admin.js';
import { forThisTest, get, grant, nextEpoch, openForThisTest, put } from '../support/redis-store.js';
import { caughtUp, startSentinelGroup } from '../support/redis-topologies.js';
import { startProxy } from '../support/tcp-proxy.js';

async function setUp(settings, options = {}) {
  const group = await forThisTest(startSentinelGroup(settings));
  const [master, replica] = group.servers;
  const store = await openForThisTest(group.url, options);
  await grant(store, 'a');
  const { epoch } = await put(store, 'k', 'before', 'a');
  await caughtUp(replica, master);
  return { group, master, replica, store, epoch };
}

async function expectMovedTo(replica, store, epoch) {
  const { revision, sinceLossMs } = await nextEpoch(store, epoch);
  expect(sinceLossMs).toBeDefined();
  expect(await get(store, 'k')).toMatchObject({ value: 'before', lease: 'a' });
  const following = store.follow(revision);
  await put(store, 'after');
  expect(await following).toMatchObject([{ revision: revision + 1 }]);
  expect(await ask(replica, 'hexists', '{leasehold}:values', 'after')).toBe(1);
}

test('the store follows a failover from a dead master, with one of three sentinels dead too', async () => {
  const { group, master, replica, store, epoch } = await setUp({ sentinels: 3 });
  await Promise.all([group.sentinels[0].stop(), master.stop()]);
  await expectMovedTo(replica, store, epoch);
});

test("the store leaves a frozen master on the sentinel's word, without waiting out its own deadline", async () => {
  const { master, replica, store, epoch } = await setUp({}, { callTimeoutMs: 600_000 });
  master.process.signal('SIGSTOP');
  await expect(put(store, 'frozen')).rejects.toMatchObject({
    code: 'outcome_unknown',
    message: expect.stringContaining(`made 127.0.0.1:${replica.port} the master`),
  });
  await expectMovedTo(replica, store, epoch);
});

test('the store leaves a deposed master that still takes writes, though a stale sentinel still names it', async () => {
  const group = await forThisTest(startSentinelGroup());
  const [master, replica] = group.servers;
  // The same sentinel, heard through a proxy that hides the failover.
  const stale = await forThisTest(startProxy(group.sentinels[0].port));
  stale.rewrite = (reply) =>
    reply
      .replaceAll(`\n${replica.port}\r`, `\n${master.port}\r`)
      .replace(/(config-epoch\r\n\$1\r\n)\d/, (_, field) => `${field}0`);

  const store = await openForThisTest(group.url.replace('//', `//127.0.0.1:${stale.port},`));
  await grant(store, 'a');
  const { epoch } = await put(store, 'k', 'before', 'a');
  await caughtUp(replica, master);
  await group.failOver();
  await expectMovedTo(replica, store, epoch);
  expect(await ask(stale, 'sentinel', 'get-master-addr-by-name', group.name)).toEqual([
    '127.0.0.1',
    `${master.port}`,
  ]);
});

test('sentinels take a password of their own, and mistakes are named', async () => {
  const group = await forThisTest(startSentinelGroup({ replicas: 0, password: 'a&b c' }));
  expect((await (await openForThisTest(group.url)).step()).leaseCount).toBe(0);

  const [bare] = group.url.split('?');
  await expect(openForThisTest(bare)).rejects.toThrow(/sentinel at .* NOAUTH/);
  await expect(openForThisTest(`${bare}?sentinelPassword=wrong`)).rejects.toThrow(
    /refused the user name or password/,
  );
  await expect(openForThisTest(group.url.replace('/main', '/other'))).rejects.toThrow(/No such master/);
  await expect(openForThisTest(`redis://:a%26b%20c@127.0.0.1:${group.sentinels[0].port}`)).rejects.toThrow(
    /is a sentinel: write redis\+sentinel/,
  );
});
