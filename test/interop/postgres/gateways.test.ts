import { once } from 'node:events';
import { chmodSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { serve } from '../../support/cli.js';
import { testGateway } from '../../support/gateway.js';
import { startPostgres, urlOf } from '../../support/postgres.js';
import { scratchFolder, until } from '../../support/processes.js';
import { randomPrefix } from '../../support/stores.js';
import { startProxy } from '../../support/tcp-proxy.js';
import {
  forThisTest,
  get,
  grant,
  installation,
  outcome,
  put,
  recovered,
  sharedPostgres,
  VERSIONS,
  watch,
} from './support.js';

const server = await sharedPostgres();

/** The state of the session of this name, if it has the lock. */
const holding = async (name: string) =>
  (
    await server.sql(`
    SELECT state FROM pg_stat_activity JOIN pg_locks USING (pid)
    WHERE application_name = '${name}' AND locktype = 'relation' AND mode = 'ExclusiveLock' AND granted`)
  )[0]?.state;

/** Two stores. The first goes through a proxy. */
async function pair(options = {}) {
  const open = installation(server.url);
  const proxy = await forThisTest(startProxy(server.port));
  const url = `${urlOf(proxy)}?application_name=proxied`;
  return {
    proxy,
    open,
    proxied: await open({ url, ...options }),
    other: await open({ callTimeoutMs: 30_000 }),
  };
}

test('changes and messages reach another gateway that makes no calls', async () => {
  const { proxied, other } = await pair();
  const heard = [];
  await other.messages.listen('logs', (message) => heard.push(message));
  const seen = await watch(other);
  await put(proxied, 'k');
  await proxied.messages.send('logs', "\0'\xff".repeat(100_000));
  await expect.poll(() => [seen.keys, heard]).toEqual([['k'], ["\0'\xff".repeat(100_000)]]);
});

test.each(['SIGSTOP', 'SIGKILL'])(
  'a gateway that gets %s while it has the lock costs the others no lease of 3 s',
  async (signal) => {
    const prefix = randomPrefix();
    const healthy = await testGateway('postgres', {
      storeOptions: { url: server.url, prefix, callTimeoutMs: 1500 },
    });
    // The delay makes it hold the lock for most of the time.
    const proxy = await forThisTest(startProxy(server.port));
    const victim = await serve([
      '--store',
      `${urlOf(proxy)}?application_name=victim`,
      '--store-prefix',
      prefix,
    ]);
    onTestFinished(() => victim.stop());
    proxy.delayMs = 40;
    const lease = await healthy.grant(3000);
    const { token } = (await healthy.post('/v1/locks/primary', { lease })).body;

    await until(async () => {
      victim.signal('SIGSTOP');
      await sleep(2 * proxy.delayMs);
      return (await holding('victim')) || !victim.signal('SIGCONT');
    }, 'the gateway to stop with the lock');
    victim.signal(signal);
    const renewal = await healthy.post(`/v1/leases/${lease}/keepalive`, undefined, {
      signal: AbortSignal.timeout(2000),
    });
    expect(renewal.status).toBe(200);
    expect((await healthy.get('/v1/locks/primary')).body.holders).toMatchObject([{ token }]);
    if (signal === 'SIGKILL') return;
    victim.signal('SIGCONT');
    await expect
      .poll(async () => (await victim.get('/v1/locks/primary')).body.holders)
      .toMatchObject([{ token }]);
  },
);

test('a gateway that stops halfway through sending its commit loses the lock', async () => {
  const { proxy, proxied, other } = await pair({ callTimeoutMs: 30_000 });
  let isCut = false;
  proxy.rewriteRequest = (request) => {
    if (isCut || !request.includes('INSERT')) return request;
    isCut = true;
    return request.slice(0, 100);
  };
  const written = put(proxied, 'k', 'late');
  await until(() => isCut);
  await put(other, 'k', 'early');
  // PostgreSQL said that it had not committed, so the write is safe to run again.
  await written;
  expect(await get(other, 'k')).toMatchObject({ value: 'late', version: 2 });
});

test.each(VERSIONS)(
  'a gateway that stops reading while it has the lock is thrown out by another, on %i',
  async (version) => {
    // Over a Unix socket, as from a pooler on the same machine, PostgreSQL has no timeout for a write.
    const folder = scratchFolder();
    chmodSync(folder, 0o777);
    const local = await forThisTest(
      startPostgres({ version, settings: { unix_socket_directories: folder } }),
    );
    let isFrozen = false;
    const relay = createServer((client) => {
      const backend = connect(`${folder}/.s.PGSQL.${local.port}`);
      for (const socket of [client, backend]) socket.on('error', () => {});
      client.pipe(backend).pipe(client);
      client.on('data', (request) => {
        if (isFrozen || !/^Q.{4}SELECT at,/s.test(request.toString('latin1'))) return;
        isFrozen = true;
        backend.unpipe(client);
      });
    });
    await once(relay.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void relay.close());

    const open = installation(local.url);
    const [frozen, other] = [await open({ url: urlOf(relay.address()), callTimeoutMs: 4000 }), await open()];
    await put(other, 'large', 'v'.repeat(2_000_000));
    const read = get(frozen, 'large');
    const stuck = "SELECT FROM pg_stat_activity WHERE wait_event = 'ClientWrite'";
    await until(async () => (await local.sql(stuck)).length > 0, 'PostgreSQL to be stuck');
    expect(await outcome(put(other, 'k'))).toBe('ok');
    expect((await read).value).toHaveLength(2_000_000);
  },
);

test('a gateway catches up on a large step without giving up its turn, and in few round trips', async () => {
  const { proxy, proxied, other } = await pair();
  const requests = [];
  proxy.rewriteRequest = (request) => {
    if (!request.includes('DESC LIMIT 1\0')) requests.push(request);
    return request;
  };
  await put(other, 'large', 'v'.repeat(2_000_000));
  expect((await get(proxied, 'large')).value).toHaveLength(2_000_000);
  expect(requests.filter((request) => request.includes('ROLLBACK'))).toEqual([]);
  expect(requests.length).toBeLessThan(12);
});

test('a gateway whose link is too slow to catch up with the lock does so without it', async () => {
  const { proxy, proxied, other } = await pair({ callTimeoutMs: 30_000 });
  proxy.bytesPerSecond = 1_500_000;
  await put(other, 'large', 'v'.repeat(1_500_000));
  await recovered(proxied);
  expect(await get(proxied, 'large')).toMatchObject({ version: 1 });
});

test('a gateway on a slow link lets go of the lock before it has caught up', async () => {
  const { proxy, proxied, other } = await pair({ callTimeoutMs: 30_000 });
  let [hasLock, lockedPages] = [false, 0];
  proxy.rewriteRequest = (request) => {
    if (request.includes('BEGIN')) hasLock = request.includes('LOCK');
    else if (hasLock && request.includes('SELECT at,')) lockedPages++;
    return request;
  };
  // Each page comes soon enough for PostgreSQL's idle timeout.
  proxy.delayMs = 100;
  await put(other, 'large', 'v'.repeat(7_500_000));
  expect(await get(proxied, 'large')).toMatchObject({ version: 1 });
  expect(lockedPages).toBeLessThan(4);
});

test('a large step is sent without waiting for an answer to each statement', async () => {
  const { proxy, proxied } = await pair({ callTimeoutMs: 30_000 });
  const traffic = [];
  proxy.delayMs = 100;
  proxy.rewriteRequest = (request) => traffic.push(['request', request]) && request;
  proxy.rewrite = (reply) => traffic.push(['reply', reply]) && reply;
  await put(proxied, 'large', 'v'.repeat(1_000_000));
  const beforeAnswer = traffic.slice(
    0,
    traffic.findIndex(([way, text]) => way === 'reply' && text.includes('INSERT')),
  );
  expect(beforeAnswer.join().match(/INSERT INTO/g).length).toBeGreaterThan(1);
});

test('a large write whose connection is cut between its statements runs once', async () => {
  const { proxy, proxied, other } = await pair();
  let inserts = 0;
  proxy.rewriteRequest = (request) => {
    if (request.includes('INSERT') && ++inserts === 2) proxy.cut();
    return request;
  };
  await put(proxied, 'large', 'v'.repeat(2_000_000));
  expect(proxied.lines).toContainEqual(expect.stringContaining('is unavailable'));
  expect(await get(other, 'large')).toMatchObject({ version: 1 });
});

test('a renewal that has waited for a large step does not share the next with another large write', async () => {
  const { proxy, proxied } = await pair();
  await grant(proxied, 'a', 10_000);
  const answered = [];
  let renewal: Promise<unknown>;
  let steps = 0;
  proxy.rewriteRequest = (request) => {
    if (request.includes('INSERT')) renewal ??= proxied.renew(['a']).then(() => answered.push(steps));
    if (request.includes('LOCK')) steps++;
    return request;
  };
  const write = (key) => put(proxied, key, 'v'.repeat(2 ** 20)).then(() => answered.push(steps));
  await Promise.all([write('first'), write('second')]);
  await renewal;
  expect(answered).toEqual([1, 2, 3]);
});

test.each(['cut', 'silence'] as const)(
  'a write whose reply is lost (%s) says so, and runs once',
  async (how) => {
    const { proxy, proxied, other } = await pair({ callTimeoutMs: 500 });
    const seen = await watch(proxied);
    void proxy.dropReplyTo(/INSERT/, how);
    expect(await outcome(put(proxied, 'k'))).toBe('outcome_unknown');
    await recovered(proxied);
    for (const store of [proxied, other]) expect(await get(store, 'k')).toMatchObject({ version: 1 });
    await expect.poll(() => seen).toEqual({ keys: ['k'], resets: 0 });
  },
);

test('a message whose reply is lost is not sent again', async () => {
  const { proxy, proxied, other } = await pair();
  const heard = [];
  await other.messages.listen('logs', (message) => heard.push(message));
  void proxy.dropReplyTo(/INSERT/);
  await outcome(proxied.messages.send('logs', 'first'));
  await proxied.messages.send('logs', 'second');
  await expect.poll(() => heard.at(-1)).toBe('second');
  expect(heard).toEqual(['first', 'second']);
});

test('a step that takes seconds to compute, such as the end of a lease with a million keys, commits in the end', async () => {
  let computeMs = 0;
  function now() {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, computeMs);
    return Date.now();
  }
  const store = await installation(server.url)({ now, callTimeoutMs: 30_000 });
  const stepTwice = async () => [await outcome(store.step()), await outcome(store.step())];
  computeMs = 2200;
  const outcomes = await stepTwice();
  computeMs = 0;
  expect(outcomes.at(-1)).toBe('ok');
});

test('a large write that takes long to compute commits on its second try, though renewals keep coming', async () => {
  let computeMs = 0;
  let renewal: Promise<unknown>;
  function now() {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, computeMs);
    if (computeMs > 0) queueMicrotask(() => (renewal = outcome(store.renew(['a']))));
    return Date.now();
  }
  const store = await installation(server.url)({ now, callTimeoutMs: 30_000 });
  computeMs = 700;
  const written = await outcome(put(store, 'large', 'v'.repeat(2 ** 20)));
  computeMs = 0;
  await renewal;
  expect(written).toBe('ok');
});

test('a step that never arrives leaves nothing behind, not even a renewal', async () => {
  let nowMs = Date.now();
  const open = installation(server.url, { now: () => nowMs });
  const proxy = await forThisTest(startProxy(server.port));
  const store = await open({ url: urlOf(proxy) });
  await grant(store, 'a', 1000);
  await grant(store, 'b', 1000);
  await put(store, 'k', 'old', 'b');
  nowMs += 100;
  proxy.rewriteRequest = (request) => (request.includes('INSERT') ? (proxy.cut() ?? '') : request);
  const calls = [store.renew(['a']), store.revoke('b'), put(store, 'k', 'new'), grant(store, 'c')];
  expect(await Promise.all(calls.map(outcome))).toEqual([
    'store_unavailable',
    ...Array(3).fill('outcome_unknown'),
  ]);
  proxy.rewriteRequest = (request) => request;
  await recovered(store);
  const { leases } = await store.listLeases({ after: '', before: '~', limit: 10 });
  expect(leases.map(({ id, remainingMs }) => [id, remainingMs])).toEqual([
    ['a', 900],
    ['b', 900],
  ]);
  expect(await get(store, 'k')).toMatchObject({ value: 'old', lease: 'b' });
});

test('a renewal is never counted from before it was made, though the step had already read the time', async () => {
  const { proxy, proxied } = await pair();
  await grant(proxied, 'a', 10_000);
  let renewal: Promise<{ revision: number }>;
  proxy.rewrite = (reply) => {
    if (reply.includes('LOCK TABLE')) renewal ??= proxied.renew(['a']);
    return reply;
  };
  // In the put's own step, the renewal would have run first, and so given the revision before.
  const { revision } = await put(proxied, 'k');
  expect((await renewal).revision).toBe(revision);
});

test('a write joins a step that has already read the time, unless it grants or renews a lease', async () => {
  const { proxy, proxied } = await pair();
  await grant(proxied, 'a', 10_000);
  async function joins(op) {
    let late: Promise<unknown>;
    let steps = 0;
    proxy.rewrite = (reply) => {
      if (reply.includes('LOCK TABLE') && ++steps === 1) late = proxied.transact({ ops: [op] });
      return reply;
    };
    await put(proxied, 'k');
    await late;
    return steps === 1;
  }
  expect(await joins({ op: 'put', key: 'late', lease: 'a' })).toBe(true);
  expect(await joins({ op: 'grant', id: 'b', ttlMs: 10_000, meta: '' })).toBe(false);
  expect(await joins({ op: 'txn', ops: [], otherwise: [{ op: 'renew', id: 'a' }] })).toBe(false);
});

test('calls share steps, and a gateway that gets none writes nothing', async () => {
  const { proxy, open, proxied } = await pair();
  const steps = async () => (await server.sql(`SELECT DISTINCT xmin::text FROM ${open.log}`)).length;
  const before = await steps();
  let polls = 0;
  proxy.rewriteRequest = (request) => {
    polls++;
    return request;
  };
  await until(() => polls >= 10, 'some polls');
  expect(await steps()).toBe(before);
  await Promise.all(Array.from({ length: 200 }, (_, index) => put(proxied, `k${index}`)));
  expect(await steps()).toBeLessThan(before + 40);
});
