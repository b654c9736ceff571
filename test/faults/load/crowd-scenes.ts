import assert from 'node:assert/strict';
import { connect as connectHttp2 } from 'node:http2';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { BinaryWriter } from '@bufbuild/protobuf/wire';
import { randomLeaseId } from '../../../src/core/leases/ids.js';
import { encodeMeta } from '../../../src/core/leases/meta.js';
import { inParallel } from '../../bench/support/servers.js';
import { firstField, grpcClient } from '../../support/grpc.js';
import { metric } from './stage.js';
import { etcdSpan, eventually, MEBIBYTE, must } from './work.js';

const LOCKS = ['a', 'b', 'c', 'd'];
const WAIT = JSON.stringify({ ttlMs: 10_000, waitMs: 600_000 });

const dial = ({ url }) => connect(Number(new URL(url).port), '127.0.0.1').on('error', () => {});

/** Each gives a function that starts one wait, and one that hangs up on them all. */
const WAITERS = {
  connections(api) {
    const sockets = [];
    const head = `host: localhost\r\ncontent-type: application/json\r\ncontent-length: ${WAIT.length}`;
    return {
      wait(path) {
        sockets.push(dial(api));
        sockets.at(-1).write(`POST ${path} HTTP/1.1\r\n${head}\r\n\r\n${WAIT}`);
      },
      drop: () => sockets.map((socket) => socket.destroy()),
    };
  },
  streams(api) {
    const socket = dial(api);
    const options = { createConnection: () => socket, maxSessionMemory: 1000 };
    const session = connectHttp2(api.url, options).on('error', () => {});
    const headers = { ':method': 'POST', 'content-type': 'application/json' };
    return {
      wait: (path) =>
        session
          .request({ ...headers, ':path': path })
          .on('error', () => {})
          .end(WAIT),
      drop: () => socket.destroy(),
    };
  },
};

const waitersHangUp = (kind: keyof typeof WAITERS) =>
  async function run({ api, scaled }) {
    for (const name of LOCKS) await must(api, 'POST', `/v1/locks/${name}`, { ttlMs: 600_000 });
    const { wait, drop } = WAITERS[kind](api);
    const queued = async () => {
      const { items } = (await must(api, 'GET', '/v1/locks')).body;
      return items.reduce((sum, { waiters }) => sum + waiters, 0);
    };
    for (let count = 0; count < scaled(10_000); ) {
      for (let i = 0; i < 250; i++) wait(`/v1/locks/${LOCKS[count++ % LOCKS.length]}`);
      await eventually(async () => (await queued()) === count, 'the waiters to queue');
    }
    drop();
    return { emptyMs: await eventually(async () => (await queued()) === 0, 'the queues to empty') };
  };

const slowDisk = (syncMs: number) => ({
  syncMs,
  async run({ api, disk, scaled }) {
    disk.slowDown();
    const began = performance.now();
    // Each lock is left to expire, so the store also has changes of its own to save.
    for (let i = 0; i < scaled(10); i++) await must(api, 'POST', `/v1/locks/${i}`, { ttlMs: 300 });
    assert.ok(performance.now() - began >= syncMs * scaled(10), 'the disk was not slow');
    disk.recover();
  },
});

/** Many things that are due at the same moment. */
export const CROWD_SCENES = {
  '1,000 prompt watchers hear three writes of 1 MiB': {
    tested: ['sqlite'],
    async run({ api, scaled }) {
      const received = await inParallel(
        scaled(1000),
        async () => {
          const watcher = { bytes: 0 };
          dial(api)
            .on('data', ({ length }) => (watcher.bytes += length))
            .write('GET /v1/events?topics=keys&prefix=large HTTP/1.1\r\nhost: localhost\r\n\r\n');
          await eventually(() => watcher.bytes > 0, 'a watcher to be ready');
          return watcher;
        },
        100,
      );
      for (let i = 0; i < 3; i++) await must(api, 'PUT', '/v1/keys/large', { value: MEBIBYTE });
      const isLevel = () => received.every(({ bytes }) => bytes > 3 * MEBIBYTE.length);
      return { levelMs: await eventually(isLevel, 'every watcher to hear the writes') };
    },
  },

  'the disk takes 400 ms to sync': { stores: ['sqlite'], ...slowDisk(400) },
  // On PostgreSQL a renewal or a probe waits for a sync of each gateway, and one more.
  'the disk takes 400 ms to sync, beside leases of 3 s': {
    stores: ['postgres'],
    stallMs: 3000,
    mayBeUnready: true,
    ...slowDisk(400),
  },
  'the disk takes 150 ms to sync': { stores: ['postgres'], ...slowDisk(150) },

  '196,000 abandoned leases end together': {
    stores: ['sqlite', 'postgres', 'redis'],
    tested: ['sqlite'],
    async before(store, scaled) {
      const grant = () => ({
        op: 'grant',
        id: randomLeaseId(),
        ttlMs: 10_000 + scaled(10_000),
        meta: encodeMeta({}),
      });
      for (let i = 0; i < scaled(40); i++) await store.transact({ ops: Array.from({ length: 4900 }, grant) });
    },
    async run({ api, scaled }) {
      const left = () => sleep(200).then(() => metric(api, 'leasehold_leases'));
      assert.ok((await left()) > scaled(20) * 4900, 'the leases ended before the bystander came');
      await eventually(async () => (await left()) < scaled(40) * 4900, 'the first to end');
      return { drainMs: await eventually(async () => (await left()) < 100, 'the leases to end') };
    },
  },

  '10,000 waiters hang up': { tested: [], run: waitersHangUp('connections') },
  'one connection with 10,000 waiters closes': { tested: ['sqlite'], run: waitersHangUp('streams') },

  'half of 5,000 waiters for one etcd lock hang up, and then the rest': {
    tested: ['sqlite'],
    env: { NODE_OPTIONS: '--max-old-space-size=512' },
    async run({ api, scaled }) {
      const clients = [grpcClient(api.url), grpcClient(api.url)];
      const span = { ...etcdSpan('job/'), count_only: true };
      const queued = (count: number) =>
        eventually(async () => {
          await sleep(100);
          return (await api.post('/v3/kv/range', span)).body.count === `${count}`;
        }, `${count} to queue`);
      const lease = async () => (await must(api, 'POST', '/v1/leases', { ttlMs: 600_000 })).body.id;
      await must(api, 'POST', '/v3/lock/lock', { name: btoa('job'), lease: await lease() });
      const leases = await inParallel(scaled(4900), lease, 50);
      for (const [index, id] of leases.entries()) {
        const { send, stream } = clients[index % 2].open('v3lockpb.Lock/Lock');
        send(Buffer.concat([firstField('job'), new BinaryWriter().tag(2, 0).int64(id).finish()]));
        stream.end();
        if (index % 490 === 489) await queued(index + 2);
      }
      await clients[0].close();
      await queued(leases.length / 2 + 1);
      await clients[1].close();
      return { emptyMs: await queued(1) };
    },
  },
};
