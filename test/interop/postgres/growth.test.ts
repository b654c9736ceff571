import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { urlOf } from '../../support/postgres.js';
import { until } from '../../support/processes.js';
import { startProxy } from '../../support/tcp-proxy.js';
import { contents, forThisTest, get, grant, installation, outcome, put, sharedPostgres } from './support.js';

const server = await sharedPostgres({ settings: { fsync: false, autovacuum: false } });
const MiB = 1024 * 1024;

/** An installation whose lease clock the test drives, so that copies come often. */
function fastInstallation(options = {}) {
  const wall = { nowMs: Date.now() };
  const open = installation(server.url, { now: () => wall.nowMs, callTimeoutMs: 30_000, ...options });
  const first = async () => Number((await server.sql(`SELECT min(at) FROM ${open.log}`))[0].min);
  const size = async () =>
    Number((await server.sql(`SELECT pg_total_relation_size('${open.log}') AS size`))[0].size);
  /** Overwrites a few keys: 25 KB of log, and 100 ms, for each round. */
  async function churn(store, rounds: number) {
    for (let round = 0; round < rounds; round++) {
      wall.nowMs += 100;
      await put(store, `k${round % 10}`, 'v'.repeat(12_000));
    }
  }
  return { wall, open, first, size, churn };
}

async function history(store) {
  const commits = [];
  const { floor, revision } = await store.step();
  while (floor + commits.length < revision) commits.push(...(await store.changes(floor + commits.length)));
  return commits;
}

test('a gateway that starts at any point, even halfway through a copy, has the same data and history', async () => {
  const { wall, open, first } = fastInstallation({ history: 150 });
  const stores = [await open(), await open()];
  const id = fc.integer({ min: 1, max: 60 }).map(String);
  const key = fc.integer({ min: 1, max: 200 }).map((number) => `k\xe9\0${number}`);
  const text = fc.nat(3000).map((length) => 'v\xff'.repeat(length / 2));
  const op = fc.oneof(
    fc.record({ op: fc.constant('put'), key, value: text, lease: fc.option(id, { freq: 2 }) }),
    fc.record({ op: fc.constant('put'), key, value: text }),
    fc.record({ op: fc.constant('delete'), key }),
    fc.record({ op: fc.constant('grant'), id, ttlMs: fc.integer({ min: 1, max: 20_000 }), meta: text }),
    fc.record({ op: fc.constant('renew'), id }),
  );
  const moves = fc.sample(fc.tuple(fc.array(op, { minLength: 8 }), id, text), { seed: 1, numRuns: 450 });
  for (const [index, [ops, lease, meta]] of moves.entries()) {
    const [store] = stores.reverse();
    wall.nowMs += 100;
    const other =
      index % 4 ? store.changeLease(lease, { meta, ttlMs: 100 + meta.length * 5 }) : store.revoke(lease);
    await Promise.allSettled([other, ...ops.map((one) => store.transact({ ops: [one] }))]);
    if (index % 23 !== 0) continue;
    const started = await open();
    expect(await contents(started)).toEqual(await contents(store));
    expect(await history(started)).toEqual(await history(store));
    // It takes a part in the copying from now on.
    await stores.splice(1, 1, started)[0].close();
  }
  expect(await first()).toBeGreaterThan(MiB);
});

test("the database does not grow under steady churn, and another program's long transaction costs only disk", async () => {
  const { open, size, churn } = fastInstallation({ history: 20 });
  const store = await open();
  await churn(store, 800);
  // That was 20 MB of log.
  expect(await size()).toBeLessThan(12 * MiB);

  const bystander = await server.connect();
  onTestFinished(() => bystander.end());
  await bystander.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
  await churn(store, 600);
  expect(await size()).toBeGreaterThan(13 * MiB);
  await bystander.query('COMMIT');
  await churn(store, 200);
  const grown = await size();
  await churn(store, 300);
  expect(await size()).toBeLessThan(grown + MiB);
  const updates = await server.sql(
    `SELECT FROM pg_stat_user_tables WHERE schemaname = '${open.prefix}' AND n_tup_upd > 0`,
  );
  expect(updates).toEqual([]);
});

test('a gateway that was cut off while the log was trimmed loads it again, with no epoch and no gap', async () => {
  const { open, churn } = fastInstallation();
  const proxy = await forThisTest(startProxy(server.port));
  const [away, busy] = [await open({ url: urlOf(proxy) }), await open()];
  const { epoch } = await away.step();
  proxy.stall();
  await churn(busy, 300);
  await until(async () => (await server.sql(`SELECT FROM ${open.log} WHERE at = 0`)).length === 0, 'a trim');
  proxy.resume();
  expect(await contents(away)).toEqual(await contents(busy));
  expect((await away.step()).epoch).toBe(epoch);
  expect(await history(away)).toHaveLength(300);
});

test('a gateway that starts loads the data once, however much is written meanwhile', async () => {
  const { open } = fastInstallation({ historyBytes: MiB });
  const proxy = await forThisTest(startProxy(server.port));
  const busy = await open();
  let [loads, isHeld] = [0, false];
  proxy.rewriteRequest = (request) => {
    if (request.includes('AND revision >')) loads++;
    if (loads > 0 && !isHeld && request.includes('ROLLBACK')) {
      isHeld = true;
      proxy.stall();
    }
    return request;
  };
  const starting = open({ url: urlOf(proxy) });
  await until(() => isHeld, 'the first load');
  for (let round = 0; round < 40; round++) await put(busy, 'large', `${round}`.padEnd(MiB));
  proxy.resume();
  expect(await contents(await starting)).toEqual(await contents(busy));
  expect(loads).toBe(1);
});

test('data beyond the memory limit gets store_full, and a gateway with too little memory does not start', async () => {
  const open = installation(server.url, { maxMemory: 4 * MiB });
  const store = await open();
  await grant(store, 'a');
  const codes = [];
  for (const key of ['1', '2', '3', '4']) codes.push(await outcome(put(store, key, 'v'.repeat(900_000))));
  expect(codes).toEqual(['ok', 'ok', 'ok', 'store_full']);
  expect((await store.renew(['a'])).ttlsMs).toEqual([60_000]);
  await expect(open({ maxMemory: MiB })).rejects.toThrow(/does not fit in this gateway's memory/);
  await store.transact({ ops: [{ op: 'delete', key: '1' }] });
  await put(store, '4', 'v'.repeat(900_000));
  expect(await get(await open(), '4')).toBeDefined();
});
