import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { inParallel } from '../../bench/support/servers.js';
import { flood } from './stage.js';
import { etcdSpan, eventually, listAll, MEBIBYTE, must, putKeys, timed, watchers } from './work.js';

const KUBE_LEASES = '/apis/coordination.k8s.io/v1/namespaces/load/leases';

const LARGE_BODY = Buffer.from(JSON.stringify({ value: MEBIBYTE }));

/** Eight clients write without a pause until `work` has ended. Gives the number of writes. */
async function writeLargeValues(gateways, work: Promise<unknown>) {
  let [written, isOver] = [0, false];
  async function write(i) {
    for (; !isOver; written++)
      await must(gateways[i % gateways.length], 'PUT', `/v1/keys/large/${i}`, LARGE_BODY);
  }
  await Promise.all([work.finally(() => (isOver = true)), inParallel(8, write, 8)]);
  return written;
}

/** A lease with this many values of 1 MiB is revoked, or left to expire. */
const largeLeaseEnds = (mebibytes: number, how: 'revoked' | 'expired') =>
  async function run({ api, scaled }) {
    const count = scaled(mebibytes);
    const lease = await api.grant(how === 'expired' ? 3000 : 600_000);
    const renewing = await api.stream(`/v1/leases/${lease}/keepalive`);
    for (let i = 0; i < count; i++) await must(api, 'PUT', `/v1/keys/large/${i}`, { value: MEBIBYTE, lease });
    const [watcher] = await watchers(1, [api.url], 'topics=keys&prefix=large/');
    renewing.close();
    if (how === 'revoked') await must(api, 'DELETE', `/v1/leases/${lease}`);
    await eventually(() => watcher.changes === count || watcher.resets > 0, 'the deletions');
    assert.equal(watcher.resets, 0, 'the watcher of the deletions was reset');
  };

/** Calls that each touch a great deal of data. */
export const BULK_SCENES = {
  'a lease with 200 MiB is revoked': { run: largeLeaseEnds(200, 'revoked') },
  'a lease with 70 MiB expires': { tested: ['memory', 'redis'], run: largeLeaseEnds(70, 'expired') },
  'a lease with 40 MiB ends over 100 Mbit/s': {
    stores: ['redis'],
    link: { bytesPerSecond: 100e6 / 8 },
    run: largeLeaseEnds(40, 'revoked'),
  },

  'etcd reads and deletes 100,000 keys': {
    tested: ['memory', 'redis'],
    async run({ api, scaled }) {
      const count = scaled(100_000);
      await putKeys(api, 'many/', count);
      const span = etcdSpan('many/');
      const rangeMs = await timed(async () =>
        assert.equal((await must(api, 'POST', '/v3/kv/range', span)).body.kvs.length, count),
      );
      const deleteMs = await timed(async () =>
        assert.equal((await must(api, 'POST', '/v3/kv/deleterange', span)).body.deleted, `${count}`),
      );
      return { rangeMs, deleteMs };
    },
  },

  'a snapshot of 50,000 keys and 100 MiB is saved, while the keys are listed': {
    async run({ api, scaled }) {
      await putKeys(api, 'a/', scaled(50_000));
      for (let i = 0; i < scaled(100); i++)
        await must(api, 'PUT', `/v1/keys/a/large/${i}`, { value: MEBIBYTE });
      const [snapshot, keys] = await Promise.all([
        must(api, 'GET', '/v1/snapshot'),
        listAll(api, '/v1/keys?prefix=a/&limit=10000'),
      ]);
      assert.ok(snapshot.text.length > scaled(100) * MEBIBYTE.length);
      assert.equal(keys.length, scaled(50_000) + scaled(100));
    },
  },

  '64 clients write and read values of 1 MiB': {
    async run({ api, scaled }) {
      const path = (i) => `/v1/keys/large/${i % 64}`;
      await inParallel(scaled(256), (i) => must(api, 'PUT', path(i), LARGE_BODY).then(() => {}), 64);
      await inParallel(scaled(256), (i) => must(api, 'GET', path(i)).then(() => {}), 64);
    },
  },

  'values of 1 MiB are written among all the reads that 1,000 clients can make': {
    tested: [],
    async run({ api, scaled }) {
      await must(api, 'PUT', '/v1/keys/busy', { value: 'x'.repeat(30_000) });
      const reads = flood(api, {
        method: 'GET',
        path: '/v1/keys/busy',
        connections: 1000,
        ms: scaled(12_000),
      });
      const written = await writeLargeValues([api], reads);
      return { readsPerSecond: (await reads).served, written };
    },
  },

  'a gateway starts on 200 MiB and 100,000 keys, while values of 1 MiB are written': {
    stores: ['postgres'],
    async run({ api, addGateway, scaled }) {
      await putKeys(api, 'many/', scaled(100_000));
      for (let i = 0; i < scaled(200); i++) await must(api, 'PUT', `/v1/keys/old/${i}`, LARGE_BODY);
      const startMs = timed(async () => must(await addGateway(), 'GET', '/v1/keys/old/0'));
      await writeLargeValues([api], startMs);
      return { startMs: await startMs };
    },
  },

  'values of 1 MiB are written through three gateways': {
    stores: ['postgres'],
    async run({ api, addGateway, scaled }) {
      const gateways = [api, await addGateway(), await addGateway()];
      return { written: await writeLargeValues(gateways, sleep(scaled(12_000))) };
    },
  },

  '1,000 large units are placed, listed and explained': {
    tested: ['redis'],
    async run({ api, scaled }) {
      const metadata = Object.fromEntries(
        Array.from({ length: 64 }, (_, i) => [`key${i}`, 'v'.repeat(1000)]),
      );
      await inParallel(
        scaled(200),
        async (i) => must(api, 'PUT', `/v1/machines/m${i}`, { lease: await api.grant(600_000), metadata }),
        8,
      );
      const content = `[Service]\nExecStart=true\n${`Environment=A=${'x'.repeat(1980)}\n`.repeat(32)}`;
      const count = scaled(1000);
      await inParallel(
        count,
        (i) =>
          must(api, 'PUT', `/v1/units/u${i}.service`, { content, desiredState: 'launched' }).then(() => {}),
        8,
      );
      await eventually(
        async () => (await listAll(api, '/v1/placements?limit=10000')).length === count,
        'the placements',
      );
      const [units] = await Promise.all([
        listAll(api, '/v1/units?limit=10000'),
        listAll(api, '/v1/machines?limit=10000'),
        must(api, 'GET', '/fleet/v1/units'),
        must(api, 'GET', '/fleet/v1/state'),
        must(api, 'POST', '/v1/rebalance', { dryRun: true }),
        inParallel(8, (i) => must(api, 'GET', `/v1/units/u${i}.service/explain`)),
      ]);
      assert.equal(units.length, count);
    },
  },

  'leases and Kubernetes records with many labels are searched by long selectors': {
    tested: ['memory'],
    async run({ api, scaled }) {
      const labelsOf = (size) =>
        Object.fromEntries(Array.from({ length: 64 }, (_, i) => [`l${i}`, 'v'.repeat(size)]));
      await inParallel(
        scaled(500),
        () => must(api, 'POST', '/v1/leases', { ttlMs: 600_000, labels: labelsOf(1000) }).then(() => {}),
        8,
      );
      const labels = labelsOf(10);
      await inParallel(scaled(4000), async (i) => {
        await must(api, 'POST', '/v1/leases', { ttlMs: 600_000, labels });
        await must(api, 'POST', KUBE_LEASES, { metadata: { name: `r${i}`, labels }, spec: {} });
      });
      const selector = Array.from({ length: 400 }, (_, i) => `l${i % 64}!=${i}`).join(',');
      const [leases, records] = await Promise.all([
        listAll(api, `/v1/leases?limit=10000&selector=${selector},l0`),
        must(api, 'GET', `${KUBE_LEASES}?labelSelector=${selector}`),
        must(api, 'POST', '/v3/lease/leases', {}),
      ]);
      assert.deepEqual(
        [leases.length, records.body.items.length],
        [scaled(500) + scaled(4000), scaled(4000)],
      );
    },
  },

  'the store is filled': {
    stores: ['memory', 'sqlite', 'postgres'],
    tested: ['memory', 'sqlite'],
    env: { NODE_OPTIONS: '--max-old-space-size=192' },
    refusals: ['store_full'],
    async run({ api }) {
      const lease = await api.grant(600_000);
      await must(api, 'POST', '/v1/locks/held', { lease });
      const put = (i) => api.put(`/v1/keys/large/${i}`, { value: MEBIBYTE });
      let mebibytes = 0;
      while ((await put(mebibytes)).status < 300) mebibytes++;
      assert.equal((await put(mebibytes)).body.code, 'store_full');
      await sleep(500);
      await must(api, 'POST', `/v1/leases/${lease}/keepalive`);
      await must(api, 'DELETE', `/v1/locks/held?lease=${lease}`);
      await must(api, 'POST', '/v3/kv/deleterange', etcdSpan('large/'));
      await must(api, 'PUT', '/v1/keys/again', { value: '' });
      return { mebibytes };
    },
  },
};
