import { describe, expect, onTestFinished, test } from 'vitest';
import { serve } from '../support/cli.js';
import { testGateway, twoGateways } from '../support/gateway.js';
import { lockHelpers } from '../support/locks.js';
import { randomPrefix } from '../support/stores.js';

describe('two gateways on one Redis', () => {
  test('a lease granted on one is renewed on the other, expires once, and both streams agree', async () => {
    const gateways = await twoGateways();
    const [a, b] = gateways;
    const streams = await Promise.all(gateways.map((gateway) => gateway.stream('/v1/events')));
    const lease = await a.grant(1000);
    expect((await b.post(`/v1/leases/${lease}/keepalive`)).status).toBe(200);
    await Promise.all(
      Array.from({ length: 10 }, (_, i) => gateways[i % 2].put(`/v1/keys/${i}`, { value: '', lease })),
    );
    await streams[0].next('lease.expired');
    await b.put('/v1/keys/end', { value: '' });

    for (const stream of streams) await stream.next(({ data }) => data.subject === 'end');
    expect(streams[0].events.slice(1)).toEqual(streams[1].events.slice(1));
    expect(streams[0].changes().filter((change) => change.startsWith('lease.'))).toEqual([
      `lease.granted ${lease}`,
      `lease.expired ${lease}`,
    ]);
    expect(streams[0].changes()).toHaveLength(23);
  });

  test('a restart loses nothing, refills no TTL, and a watcher resumes', async () => {
    let now = Date.now();
    const options = { storeOptions: { prefix: randomPrefix(), now: () => now } };
    const before = await testGateway('redis', options);
    const lease = await before.grant(60_000);
    const { modRevision } = (await before.put('/v1/keys/a', { value: '1', lease })).body;
    await before.put('/v1/keys/b', { value: '2' });
    await before.close();

    now += 3_600_000;
    const after = await testGateway('redis', options);
    expect((await after.get(`/v1/leases/${lease}?keys=true`)).body).toMatchObject({
      keys: ['a'],
      remainingMs: 59_900,
    });
    const stream = await after.stream('/v1/events', { 'last-event-id': `${modRevision}` });
    await expect.poll(stream.changes).toEqual(['key.put b']);
  });

  test('a lock is first come, first served across them', async () => {
    const sides = (await twoGateways()).map(lockHelpers);
    let held = await sides[0].take('x');
    const line = [];
    for (const side of [1, 0, 0, 1, 0]) line.push(await sides[side].queue('x'));
    for (const [turn, { lease, answer }] of line.entries()) {
      await sides[turn % 2].release(held);
      held = await answer;
      expect(held.lease).toBe(lease);
    }
  });

  test('the waiter of a killed gateway stops blocking the queue', async () => {
    const prefix = randomPrefix();
    const doomed = await serve(['--store', process.env.TEST_REDIS_URL, '--store-prefix', prefix]);
    onTestFinished(() => doomed.stop());
    const locks = lockHelpers(await testGateway('redis', { storeOptions: { prefix } }));
    const held = await locks.take('x');
    await lockHelpers(doomed).queue('x');
    const next = await locks.queue('x');
    await doomed.stop('SIGKILL');
    await locks.release(held);
    expect((await next.answer).lease).toBe(next.lease);
  });
});
