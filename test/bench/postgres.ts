import { setTimeout as sleep } from 'node:timers/promises';
import { serve } from '../support/cli.js';
import { launchEtcd } from '../support/etcd.js';
import { base64 } from '../support/etcd-client.js';
import { httpClient } from '../support/http.js';
import { startPostgres, urlOf } from '../support/postgres.js';
import { freePort, until } from '../support/processes.js';
import { contest } from './locks.js';
import { driverFor } from './support/drivers.js';
import { fill } from './support/fill.js';
import { compareThroughput, compareTimes, percentile, verdict } from './support/measure.js';
import { inParallel, withServers } from './support/servers.js';
import { wrk } from './support/wrk.js';

const VALUE = 'v'.repeat(100);
const KEYS = Array.from({ length: 1000 }, (_, index) => `key-${index}`);
const WRITES = KEYS.map((key) => ({ method: 'PUT', path: `/v1/keys/${key}`, body: { value: VALUE } }));
const BATCH = 100;
const WATCHED_WRITES = 300;

/** A primary and a synchronous standby, which both sync to disk. */
async function database() {
  const primary = await startPostgres({ version: 18, settings: { shared_buffers: '128MB' } });
  const standby = await primary.standby();
  return {
    ...primary,
    heir: standby,
    url: urlOf(primary, standby),
    stop: () => Promise.all([primary.stop(), standby.stop()]),
  };
}

/** Three members. The load goes to the leader, which saves etcd a hop. */
async function etcdCluster() {
  const names = ['a', 'b', 'c'];
  const peerUrls = await Promise.all(names.map(async () => `http://127.0.0.1:${await freePort()}`));
  const cluster = `--initial-cluster=${names.map((name, index) => `${name}=${peerUrls[index]}`)}`;
  const members = await Promise.all(names.map((name, index) => launchEtcd(name, [cluster], peerUrls[index])));
  await Promise.all(members.map((member) => member.healthy()));
  const stop = () => Promise.all(members.map((member) => member.stop()));
  for (const { url } of members) {
    const { header, leader } = (await httpClient(url).post('/v3/maintenance/status', {})).body;
    if (header.member_id === leader) return { url, pids: members.map(({ process }) => process.pid), stop };
  }
  throw new Error('the run is void: etcd has no leader');
}

async function gateway({ url }, prefix: string) {
  const server = await serve(['--store', url, '--store-prefix', prefix]);
  if (!(await server.get('/v1/status')).body.replicated)
    throw new Error('the run is void: commits are not replicated');
  return { ...server, pids: [server.pid] };
}

const loadOn = ({ url, pids }, requests, options = {}) => ({ pids, load: wrk(url, requests, options) });

async function compare(title: string, contestants, atLeast: number) {
  const result = await compareThroughput(title, contestants);
  verdict('PostgreSQL, times etcd', result.ratio('postgres', 'etcd'), { atLeast });
  return result;
}

async function compareRenewals({ postgres, etcd }) {
  const grant = (name, server) => {
    const driver = driverFor(name, server);
    return inParallel(1000, () => driver.grant(3600));
  };
  const [ids, etcdIds] = [await grant('postgres', postgres), await grant('etcd', etcd)];
  const batches = Array.from({ length: ids.length / BATCH }, (_, index) => ({
    path: '/v1/keepalive',
    body: { ids: ids.slice(index * BATCH, (index + 1) * BATCH) },
  }));
  const contestants = {
    postgres: loadOn(
      postgres,
      ids.map((id) => ({ path: `/v1/leases/${id}/keepalive` })),
    ),
    etcd: loadOn(
      etcd,
      etcdIds.map((ID) => ({ path: '/v3/lease/keepalive', body: { ID } })),
    ),
    'postgres, 100 a request': loadOn(postgres, batches, { operationsEach: BATCH }),
  };
  const result = await compare('Renewals over 1,000 leases', contestants, 2);
  verdict("batched, times etcd's single rate", result.ratio('postgres, 100 a request', 'etcd'), {
    atLeast: 15,
  });
}

/** `trio` is three gateways of another installation. They share the 64 connections that one gateway gets. */
async function compareWrites({ postgres, etcd }, trio) {
  const loads = trio.map(({ url }, index) => wrk(url, WRITES, { connections: index === 0 ? 22 : 21 }));
  async function loadAll(seconds: number) {
    const results = await Promise.all(loads.map((load) => load(seconds)));
    const perSecond = results.reduce((sum, each) => sum + each.operations / each.seconds, 0);
    return { operations: perSecond * seconds, seconds };
  }
  // They share the usual warm-up, which would leave each with a third of it.
  await loadAll(10);
  const contestants = {
    postgres: loadOn(postgres, WRITES),
    etcd: loadOn(
      etcd,
      KEYS.map((key) => ({ path: '/v3/kv/put', body: { key: base64(key), value: base64(VALUE) } })),
    ),
    'postgres, three gateways': { pids: trio.map(({ pid }) => pid), load: loadAll },
  };
  const result = await compare('Writes of 100 bytes', contestants, 1.5);
  verdict('three gateways, of one', result.ratio('postgres, three gateways', 'postgres'), { atLeast: 0.8 });
}

/** From sending a write until it is heard. The pauses vary, so that writes meet every phase of the polling. */
async function timeWatching([writing, watching]) {
  let hear = () => {};
  const close = await driverFor('postgres', watching).watch('watched', () => hear());
  const writer = driverFor('postgres', writing);
  const times = [];
  for (let index = 0; index < WATCHED_WRITES; index++) {
    await sleep((index * 37) % 100);
    const heardAt = new Promise<number>((resolve) => {
      hear = () => resolve(performance.now());
    });
    const sentAt = performance.now();
    await writer.put('watched');
    times.push((await heardAt) - sentAt);
  }
  close();
  console.log(
    `\nFrom a write to a watcher on another gateway\n  median ${percentile(times, 0.5).toFixed(1)} ms`,
  );
  verdict('ms, at the 99th percentile', percentile(times, 0.99), { atMost: 30 });
}

async function measureIdling(server, what: string) {
  const read = async () =>
    (
      await server.sql(
        "SELECT pg_current_wal_lsn() - '0/0' AS wal, pg_snapshot_xmax(pg_current_snapshot()) AS xid",
      )
    )[0];
  const seconds = 3;
  await sleep(1000);
  const before = await read();
  await sleep(seconds * 1000);
  const after = await read();
  const [commits, kB] = [after.xid - before.xid, (after.wal - before.wal) / 1000].map((n) =>
    Math.round(n / seconds),
  );
  console.log(`\n${what}, idle\n  ${commits} commits and ${kB} KB of WAL a second`);
}

/** Each key was written by a call of its own, so the history is full too. */
async function timeStarting(server) {
  const start = () => gateway(server, 'filled');
  await withServers({ start }, async ({ start: { url } }) => {
    await measureIdling(server, 'One gateway');
    await fill(url, 100_000, (index) => ['PUT', `/v1/keys/key-${index}`, { value: VALUE }]);
  });
  const result = await compareTimes('From starting the command to a first read', ['100,000 keys'], () => {
    const began = performance.now();
    return withServers({ start }, async ({ start: { get } }) => {
      if ((await get('/v1/keys/key-99999')).status !== 200) throw new Error('the run is void: a key is lost');
      return performance.now() - began;
    });
  });
  verdict('seconds', result.median('100,000 keys') / 1000, { atMost: 3 });
}

/** A primary that goes silent is the slowest kind to leave. */
const timeFailover = (server) =>
  withServers({ survivor: () => gateway(server, 'failover') }, async ({ survivor }) => {
    await survivor.grant();
    server.freeze();
    await server.heir.promote();
    const promotedAt = performance.now();
    await until(() => survivor.grant());
    console.log('\nFrom promoting the standby of a frozen primary to a first grant');
    verdict('seconds', (performance.now() - promotedAt) / 1000, { atMost: 2 });
  });

async function besideEtcd(server, trio) {
  await withServers({ postgres: () => gateway(server, 'one'), etcd: etcdCluster }, async (servers) => {
    const { postgres, etcd } = servers;
    await compareWrites(servers, trio);
    await Promise.all(trio.map((each) => each.stop()));
    await compareRenewals(servers);
    const contests = {
      postgres: await contest('postgres', postgres, 16),
      etcd: await contest('etcd', etcd, 16),
    };
    await compare('Hand-overs of one lock among 16 contenders', contests, 1.5);
    const grants = {
      postgres: loadOn(postgres, [{ path: '/v1/leases', body: { ttlMs: 3_600_000 } }]),
      etcd: loadOn(etcd, [{ path: '/v3/lease/grant', body: { TTL: 3600 } }]),
    };
    await compare('Grants', grants, 1.5);
  });
}

export function run() {
  return withServers({ server: database }, async ({ server }) => {
    await timeStarting(server);
    const member = () => gateway(server, 'three');
    await withServers({ a: member, b: member, c: member }, async (gateways) => {
      const trio = Object.values(gateways);
      await measureIdling(server, 'Three gateways');
      await timeWatching(trio);
      await besideEtcd(server, trio);
    });
    await timeFailover(server);
  });
}
