import { expect, test } from 'vitest';
import { Leasehold } from '../../src/client/index.js';
import { onBothStores } from '../support/gateway.js';
import { until } from '../support/processes.js';
import { deadUrl, fired, lockState, ownGateway, queued, TTL_MS, testLease, together } from './rig.js';

together('leadership', () => {
  onBothStores('withLock and elect', (gateway) => {
    const connect = () => new Leasehold({ url: gateway.url });
    const leasesOf = async (holder) =>
      (await gateway.get('/v1/leases')).body.items.filter((lease) => lease.holder === holder);

    test('runs one piece of work at a time, returns its result, and leaves nothing behind', async () => {
      const client = connect();
      const order = [];
      const work = async ({ token }) => {
        order.push(token);
        await gateway.get('/livez');
        order.push(token);
        return token;
      };
      const tokens = await Promise.all([1, 2, 3].map(() => client.withLock('job', work, { holder: 'tidy' })));
      expect(order).toEqual(tokens.sort((a, b) => a - b).flatMap((token) => [token, token]));
      expect(await leasesOf('tidy')).toEqual([]);
    });

    test('releases after a failure, and leaves alone a lease that it was given', async () => {
      const client = connect();
      const lease = await testLease(client, 60_000, { holder: 'given' });
      await expect(client.withLock('failing', () => Promise.reject('oops'), { lease })).rejects.toBe('oops');
      expect((await lockState(gateway, 'failing')).holders).toEqual([]);
      expect(await leasesOf('given')).toHaveLength(1);
    });

    test('throws if the lock was lost, even though the work ended well', async () => {
      const work = ({ lease, signal }) =>
        Promise.all([fired(signal), gateway.delete(`/v1/leases/${lease.id}`)]);
      await expect(connect().withLock('lost', work, { ttlMs: TTL_MS })).rejects.toMatchObject({
        // If the revoke lands between a renewal and the look at the lock, that look is what finds it.
        code: expect.stringMatching(/^(lease|lock)_lost$/),
      });
    });

    test('a standby takes over, a deposed leader stands again, and one that is stopped resigns', async () => {
      const terms = [];
      const stops = { a: new AbortController(), b: new AbortController() };
      const campaign = (holder) => {
        const lead = async (held) => {
          terms.push({ holder, ...held });
          await fired(held.signal);
        };
        return connect().elect('leader', lead, { holder, ttlMs: TTL_MS, signal: stops[holder].signal });
      };
      const a = campaign('a');
      await until(() => terms.length === 1);
      const b = campaign('b');
      await queued(gateway, 'leader');

      await gateway.delete(`/v1/leases/${terms[0].lease.id}`);
      await until(() => terms.length === 2);
      await queued(gateway, 'leader');
      stops.b.abort();
      await b;
      await until(() => terms.length === 3);
      stops.a.abort();
      await a;

      expect(terms.map(({ holder }) => holder)).toEqual(['a', 'b', 'a']);
      expect((await lockState(gateway, 'leader')).holders).toEqual([]);
    });

    test("a campaign ends with the leader's own failure, or a lasting refusal", async () => {
      await expect(connect().elect('own', () => Promise.reject('oops'))).rejects.toBe('oops');
      await expect(connect().elect('own', () => {}, { ttlMs: 1 })).rejects.toMatchObject({
        code: 'invalid_request',
      });
    });
  });

  test('a campaign waits for a gateway to come up', async () => {
    const url = await deadUrl();
    const errors = [];
    const led = new Leasehold({ url }).elect('early', () => 'led', {
      onError: (error) => errors.push(error.code),
    });
    await until(() => errors.includes('unreachable'));
    await ownGateway('memory', { port: Number(new URL(url).port) });
    expect(await led).toBe('led');
  });
});
