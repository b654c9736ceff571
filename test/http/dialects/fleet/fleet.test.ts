import { describe, expect, test } from 'vitest';
import { onBothStores } from '../../../support/gateway.js';
import { storeKinds } from '../../../support/stores.js';
import { gatewaysClosedInBackground, stubAgent } from '../../../support/stub-agent.js';

const testGateway = gatewaysClosedInBackground();
const option = (section, name, value) => ({ section, name, value });
const options = [option('Service', 'ExecStart', '/bin/run')];
const error = (code) => ({ status: code, body: { error: { code, message: expect.stringMatching(/\w/) } } });

/** Calls as fleetctl makes them. */
function fleetOf(gateway) {
  async function call(method, path, body = undefined) {
    const url = `/fleet/v1/${path.replace('@', '%40')}${path.includes('?') ? '&' : '?'}alt=json`;
    const reply = await gateway.call(method, url, body);
    return { status: reply.status, body: reply.body };
  }
  const get = async (path) => (await call('GET', path)).body;
  const reach = (name, state) =>
    expect.poll(async () => (await get(`units/${name}`)).currentState).toBe(state);

  async function create(name, unitOptions) {
    expect(await call('PUT', `units/${name}`, { name, options: unitOptions })).toEqual({ status: 201 });
    await reach(name, 'inactive');
  }

  async function set(name, desiredState) {
    expect(await call('PUT', `units/${name}`, { name, desiredState })).toEqual({ status: 204 });
    await reach(name, desiredState);
  }
  return { call, get, create, set };
}

describe.each(storeKinds)("fleetctl's call sequences (%s)", (kind) => {
  test('submit, start, list, cat, stop, unload and destroy', async () => {
    const gateway = await testGateway(kind);
    const fleet = fleetOf(gateway);
    for (const list of ['units', 'state', 'machines']) expect(await fleet.get(list)).toEqual({});
    await stubAgent(gateway, 'm1', { address: '192.0.2.1', metadata: { zone: 'a' } });
    const name = 'web@1.service';
    const verbatim = [
      ...options,
      { section: 'Service', name: 'Environment' },
      option('Unit', 'A', 'b \\\n  c'),
    ];

    expect(await fleet.call('GET', 'units/web@.service')).toEqual(error(404));
    await fleet.create('web@.service', verbatim);
    await fleet.create(name, (await fleet.get('units/web@.service')).options);
    expect(await fleet.call('GET', `state/${name}`)).toEqual(error(404));

    await fleet.set(name, 'launched');
    const { hash } = (await gateway.get(`/v1/units/${name}`)).body;
    const state = {
      name,
      hash,
      machineID: 'm1',
      systemdLoadState: 'loaded',
      systemdActiveState: 'active',
      systemdSubState: 'running',
    };
    expect(await fleet.get(`state/${name}`)).toEqual(state);
    expect(await fleet.get(`state?machineID=m1&unitName=${name}`)).toEqual({ states: [state] });
    expect(await fleet.get('state?machineID=m2')).toEqual({});
    expect(await fleet.get('machines')).toEqual({
      machines: [{ id: 'm1', primaryIP: '192.0.2.1', metadata: { zone: 'a' } }],
    });
    expect((await fleet.get('units')).units).toEqual([
      { name: 'web@.service', options: verbatim, desiredState: 'inactive', currentState: 'inactive' },
      { name, options: verbatim, desiredState: 'launched', currentState: 'launched', machineID: 'm1' },
    ]);

    await fleet.set(name, 'loaded');
    await fleet.set(name, 'inactive');
    expect(await fleet.call('DELETE', `units/${name}`)).toEqual({ status: 204 });
    expect(await fleet.call('DELETE', `units/${name}`)).toEqual(error(404));
  });

  test('start --replace, and a global unit', async () => {
    const gateway = await testGateway(kind);
    const fleet = fleetOf(gateway);
    await stubAgent(gateway, 'm1');
    for (const version of ['1', '2']) {
      await fleet.create('db.service', [option('Service', 'ExecStart', `/bin/run ${version}`)]);
      await fleet.set('db.service', 'launched');
    }
    const { hash } = (await gateway.get('/v1/units/db.service')).body;
    await expect.poll(async () => (await fleet.get('state/db.service')).hash).toBe(hash);

    await fleet.create('log.service', [...options, option('X-Fleet', 'Global', 'true')]);
    await fleet.set('log.service', 'launched');
    expect(await fleet.get('units/log.service')).not.toHaveProperty('machineID');
    expect((await fleet.get('state/log.service')).machineID).toBe('m1');
  });
});

onBothStores("fleet's API", (gateway) => {
  const fleet = fleetOf(gateway);

  test('bad writes are refused, and change nothing', async () => {
    await fleet.create('old.service', options);
    const before = await fleet.get('units');
    const clash = [option('X-Fleet', 'MachineID', 'm1'), option('X-Fleet', 'Global', 'true')];
    for (const [name, body, status] of [
      ['new.service', { desiredState: 'launched' }, 409],
      ['old.service', { options }, 409],
      ['old.service', {}, 409],
      ['new.bogus', { desiredState: 'launched' }, 400],
      ['new.service', { name: 'other.service', options }, 400],
      ['new.service', { options: clash }, 400],
      ['new.service', { options: 'text' }, 400],
      ['new.service', '{}', 415],
      // fleet accepts these three.
      ['old.service', { options: clash }, 400],
      ['new@.service', { options, desiredState: 'launched' }, 400],
      ['old.service', { desiredState: 'bogus' }, 400],
    ]) {
      expect(await fleet.call('PUT', `units/${name}`, body), JSON.stringify(body)).toEqual(error(status));
    }
    expect(await fleet.get('units')).toEqual(before);
  });

  test('of racing creates, one wins', async () => {
    const replies = await Promise.all(
      [1, 2, 3].map(() => fleet.call('PUT', 'units/race.service', { options })),
    );
    expect(replies.map(({ status }) => status).sort()).toEqual([201, 409, 409]);
  });

  test.each([
    ['POST', 'units', 405],
    ['PATCH', 'units/a.service', 405],
    ['PUT', 'state/a.service', 405],
    ['DELETE', 'machines', 405],
    ['GET', 'nothing', 404],
    ['GET', 'units/a/b', 404],
    ['GET', 'state/none.service', 404],
    ['GET', 'units?nextPageToken=bogus', 400],
  ])("%s %s is %i, in fleet's shape", async (method, path, status) => {
    expect(await fleet.call(method, path)).toEqual(error(status));
  });

  test('lists come in pages of 100', async () => {
    const names = Array.from({ length: 150 }, (_, index) => `a${1000 + index}.service`);
    await gateway.post('/v1/units', {
      units: names.map((name) => ({ name, options, desiredState: 'inactive' })),
    });
    const first = await fleet.get('units');
    const second = await fleet.get(`units?nextPageToken=${first.nextPageToken}`);
    expect([first.units.length, second.nextPageToken]).toEqual([100, undefined]);
    expect([...first.units, ...second.units].slice(0, 150).map(({ name }) => name)).toEqual(names);
  });

  test('metadata edits may come before the machine, and a bad patch changes nothing', async () => {
    const add = (path, value) => ({ op: 'add', path, value });
    const edits = [
      add('/m1/metadata/disk', { value: 'ssd' }),
      add('/m1/metadata/__proto__', 'bare'),
      { op: 'remove', path: '/m1/metadata/zone' },
    ];
    expect(await fleet.call('PATCH', 'machines', edits)).toEqual({ status: 204 });
    for (const bad of [
      add('/m1/disk', 'x'),
      add('/m1/metadata/a', {}),
      add('/bad id/metadata/a', 'x'),
      { op: 'move', path: '/m1/metadata/a' },
    ]) {
      expect(await fleet.call('PATCH', 'machines', [add('/m1/metadata/disk', 'hdd'), bad])).toEqual(
        error(400),
      );
    }
    await gateway.put('/v1/machines/m1', {
      lease: await gateway.grant(),
      metadata: { zone: 'a', disk: 'none' },
    });
    expect(Object.entries((await fleet.get('machines')).machines[0].metadata)).toEqual([
      ['disk', 'ssd'],
      ['__proto__', 'bare'],
    ]);
  });
});
