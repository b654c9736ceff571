import { describe, expect, test } from 'vitest';
import { onBothRegistries, registryOf } from '../../support/registry.js';

const STATE = '/v1/units/a.service/states/m1';
const HEARTBEAT = '/v1/units/a.service/heartbeats/m1';
const INACTIVE = { hash: 'h', loadState: 'loaded', activeState: 'inactive', subState: 'dead' };

onBothRegistries(
  'a report that arrives late',
  (gateway) => {
    const { must, join, submit, unit, report } = registryOf(gateway);
    const place = (machineId, ifToken = undefined) =>
      must('PUT', '/v1/placements/a.service', { machineId, ifToken });
    const remove = (path, order) => gateway.delete(`${path}?${new URLSearchParams(order)}`);
    const stops = {
      DELETE: (order) => remove(STATE, order),
      'PUT of inactive': (order) => gateway.put(STATE, { ...INACTIVE, ...order }),
    };

    async function start(order = {}) {
      const { token } = await place('m1');
      await report('a.service', 'm1', 'active', { token, ...order });
      return token;
    }
    async function firstRun(order = {}) {
      await Promise.all([join('m1'), join('m2'), submit('a.service')]);
      return start(order);
    }
    const unplace = () => must('DELETE', '/v1/placements/a.service');

    describe.each(Object.entries(stops))('as a %s', (_, stop) => {
      async function expectFenced(order, token) {
        const reply = await stop(order);
        expect((await place('m2', token)).waiting).toBe(true);
        expect(reply.body.code).toBe('fenced');
      }
      async function expectToRelease(order) {
        expect((await stop(order)).status).toBeLessThan(300);
        expect(await unit('a.service')).toMatchObject({ machineId: 'm2' });
      }

      test("does not undo a newer placement's, even one in the same words", async () => {
        const old = await firstRun({ sequence: 9 });
        await unplace();
        const token = await start({ sequence: 1 });
        await expectFenced({ token: old, sequence: 10 }, token);
        await expectToRelease({ token });
      });

      test("does not undo a newer placement's that gave no token", async () => {
        const old = await firstRun();
        await unplace();
        const token = await start({ token: undefined });
        await expectFenced({ token: old }, token);
        await expectToRelease({});
      });

      test('does not undo that of a placement which has since been replaced too', async () => {
        const oldest = await firstRun();
        await unplace();
        const running = await start();
        await unplace();
        await expectFenced({ token: oldest }, (await place('m1')).token);
        await expectToRelease({ token: running });
      });

      test('does not undo a later one of the same placement', async () => {
        const token = await firstRun({ sequence: 2 });
        await expectFenced({ token, sequence: 1 }, token);
        await expectToRelease({ token, sequence: 3 });
      });

      test('does not count with a token that the store has forgotten', async () => {
        const token = await firstRun();
        await expectFenced({ token: token + 1000 }, token);
      });

      test('does not end the wait for a destroyed unit', async () => {
        const old = await firstRun();
        await unplace();
        const token = await start();
        await must('DELETE', '/v1/units/a.service');
        expect((await stop({ token: old })).body.code).toBe('fenced');
        await submit('a.service');
        expect((await place('m2')).waiting).toBe(true);
        await expectToRelease({ token });
      });

      test('is refused with a sequence but no token', async () => {
        await firstRun();
        expect((await stop({ sequence: 1 })).body.code).toBe('invalid_request');
      });
    });

    test('does not bring back a state that a later one replaced', async () => {
      const token = await firstRun({ sequence: 1 });
      await report('a.service', 'm1', 'inactive', { token, sequence: 2 });
      await expect(report('a.service', 'm1', 'active', { token, sequence: 1 })).rejects.toThrow('fenced');
      await report('a.service', 'm1', 'inactive', { token, sequence: 2 });
      expect((await place('m2', token)).waiting).toBe(false);
    });

    test('neither gives nor takes a heartbeat', async () => {
      const old = await firstRun();
      await unplace();
      const token = await start({ sequence: 2 });
      const late = [{ token: old }, { token, sequence: 1 }];
      for (const order of late) expect((await gateway.put(HEARTBEAT, order)).body?.code).toBe('fenced');
      expect((await unit('a.service')).currentState).toBe('loaded');
      await must('PUT', HEARTBEAT, { token, sequence: 2 });
      for (const order of late) expect((await remove(HEARTBEAT, order)).body?.code).toBe('fenced');
      expect((await unit('a.service')).currentState).toBe('launched');
    });
  },
  { scheduler: false },
);
