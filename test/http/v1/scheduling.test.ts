import { describe, expect, onTestFinished, test } from 'vitest';
import { MAX_KEYS_PER_LEASE } from '../../../src/store/limits.js';
import { until } from '../../support/processes.js';
import { onBothRegistries, registryOf, unitOptions } from '../../support/registry.js';

onBothRegistries('scheduling', (gateway) => {
  const { must, join, submit, unit, desire, edit, report, placements, layout } = registryOf(gateway);
  const stopped = (name, id) => must('DELETE', `/v1/units/${name}/states/${id}`);
  const explain = (name) => must('GET', `/v1/units/${name}/explain`);

  async function follow(id) {
    const stream = await gateway.stream(`/v1/machines/${id}/events`);
    onTestFinished(stream.close);
    return { ...stream, first: (await stream.next('assignments')).data };
  }

  /** a.service, running on m1, with m2 free to take it. */
  async function running(rules = [], fields = {}) {
    const lease = await join('m1', fields);
    await submit('a.service', rules);
    await layout();
    await report('a.service', 'm1');
    await join('m2', fields);
    return lease;
  }

  describe("a machine's stream", () => {
    test('gives its whole set, then each change, and nothing of other machines', async () => {
      const lease = await join('m1');
      await join('m2');
      const { hash, options, revision } = await submit('a.service', ['MachineID=m1']);
      await layout();
      const [{ token }] = await placements();
      const stream = await follow('m1');
      expect(stream.first.assignments).toEqual([
        { unit: 'a.service', options, hash, desiredState: 'launched', token, finished: false, revision },
      ]);

      await submit('other.service', ['MachineID=m2']);
      await desire('a.service', 'loaded');
      expect(await stream.next()).toMatchObject({
        event: 'assigned',
        data: { desiredState: 'loaded', token },
      });
      const edited = await submit('a.service', ['MachineID=m1', 'Exclusive=true']);
      expect(await stream.next()).toMatchObject({ event: 'assigned', data: { hash: edited.hash, token } });
      await submit('a.service', ['MachineID=m2']);
      expect(await stream.next()).toMatchObject({ event: 'unassigned', data: { unit: 'a.service', token } });

      await submit('b.service', ['Global=true']);
      expect(await stream.next()).toMatchObject({ event: 'assigned', data: { unit: 'b.service' } });
      await must('DELETE', `/v1/leases/${lease}`);
      expect(await stream.next()).toMatchObject({ event: 'unassigned', data: { unit: 'b.service' } });
      expect(await stream.ended).toBe(true);
      expect((await gateway.get('/v1/machines/m1/events')).status).toBe(404);
    });
  });

  describe('a planned move stops before it starts', () => {
    const causes = {
      drain: () => edit('m1', { mode: 'draining' }),
      'a rule change': () => submit('a.service', ['MachineID=m2']),
      Replaces: () => submit('new.service', ['Replaces=a.service', 'MachineMetadata=first=y']),
      'a manual move': async () =>
        must('PUT', '/v1/placements/a.service', { machineId: 'm2', ifToken: (await placements())[0].token }),
      async 'destroying and creating again'() {
        await must('DELETE', '/v1/units/a.service');
        await submit('a.service', ['MachineID=m2']);
      },
    };

    test.each(Object.keys(causes))('after %s', async (cause) => {
      await running();
      await edit('m1', { metadata: { first: 'y' } });
      const [old, next] = [await follow('m1'), await follow('m2')];
      await causes[cause]();
      const { token } = (await old.next('unassigned')).data;
      expect(await layout()).toEqual({});
      expect((await explain('a.service')).summary).toContain('m1 reports');
      expect((await follow('m1')).first).toMatchObject({
        assignments: [],
        stopping: [{ unit: 'a.service', token }],
      });
      expect(next.events.map(({ event }) => event)).not.toContain('assigned');

      await stopped('a.service', 'm1');
      expect((await next.next('assigned')).data.token).toBeGreaterThan(token);
    });

    test.each([
      ['reports it inactive', () => report('a.service', 'm1', 'inactive')],
      ['lets its state run out', () => report('a.service', 'm1', 'deactivating', { ttlMs: 250 })],
      ['dies', (lease) => must('DELETE', `/v1/leases/${lease}`)],
    ])('and goes ahead when the old machine %s', async (_, release) => {
      const lease = await running();
      await edit('m1', { mode: 'draining' });
      expect(await layout()).toEqual({});
      await release(lease);
      await expect.poll(layout, { timeout: 20_000 }).toEqual({ 'a.service': 'm2' });
    });

    test('or, if the old machine has not reported, fences its first report', async () => {
      await Promise.all([join('m1'), submit('a.service')]);
      await layout();
      const [{ token }] = await placements();
      await join('m2');
      await edit('m1', { mode: 'draining' });
      expect(await layout()).toEqual({ 'a.service': 'm2' });
      await expect(report('a.service', 'm1', 'activating', { token })).rejects.toThrow('fenced');
    });

    test('as does a unit that is global no longer', async () => {
      await running(['Global=true']);
      await layout();
      await report('a.service', 'm2');
      await submit('a.service', ['Exclusive=true']);
      expect(await layout()).toEqual({});
      await stopped('a.service', 'm1');
      expect(await layout()).toEqual({ 'a.service': 'm2' });
    });

    test('holding its reservation meanwhile', async () => {
      await running(['CPU=1'], { resources: { cpuMillis: 1000 } });
      await submit('b.service', ['CPU=1', 'MachineID=m1']);
      await must('DELETE', '/v1/units/a.service');
      expect(await layout()).toEqual({});
      await report('a.service', 'm1', 'inactive');
      expect(await layout()).toEqual({ 'b.service': 'm1' });
    });
  });

  test('a lost machine gives up its units at once, and comes back empty', async () => {
    await until(() => join('m1', {}, 250));
    await submit('a.service');
    await join('m2');
    await expect
      .poll(async () => (await gateway.get('/v1/machines/m1')).status, { timeout: 20_000 })
      .toBe(404);
    await join('m1');
    expect(await layout()).toEqual({ 'a.service': 'm2' });
    expect((await follow('m1')).first.assignments).toEqual([]);
  });

  test('a cordoned machine keeps its units and takes no more', async () => {
    await running();
    await edit('m1', { mode: 'cordoned' });
    await Promise.all([submit('b.service'), submit('c.service'), submit('d.service', ['MachineID=m1'])]);
    expect(await layout()).toEqual({ 'a.service': 'm1', 'b.service': 'm2', 'c.service': 'm2' });
    await edit('m1', { mode: 'active' });
    expect((await layout())['d.service']).toBe('m1');
  });

  test('explain says why each machine refuses', async () => {
    await join('m1', { metadata: { ram: '4' }, resources: { memoryBytes: 2 ** 30 } });
    await join('m2', { metadata: { ram: '16' } });
    await submit('db.service', ['Memory=768M', 'Conflicts=web*']);
    await submit('web.service', ['Memory=512M', 'MachineMetadata=ram>=8']);
    expect(await layout()).toEqual({ 'db.service': 'm1' });
    expect(gateway.scheduler.pending).toBe(1);
    expect((await explain('db.service')).summary).toMatch(/^db.service is on m1/);
    expect(await explain('web.service')).toMatchObject({
      summary: expect.stringContaining('fits 0 of 2 machines'),
      machines: [
        {
          id: 'm1',
          eligible: false,
          reasons: [
            'has ram=4, but MachineMetadata asks for ram>=8',
            'has 256M free of 1G, too little for Memory=512M',
            'holds db.service, which has Conflicts=web*',
          ],
        },
        { id: 'm2', eligible: false, reasons: ['declares no memoryBytes for Memory=512M'] },
      ],
    });
  });

  test('rings of MachineOf never place, and rings of Replaces never flap', async () => {
    await join('m1');
    await submit('x.service', ['MachineOf=y.service']);
    await submit('y.service', ['MachineOf=x.service']);
    for (const [name, next] of ['ab', 'bc', 'ca'])
      await submit(`${name}.service`, [`Replaces=${next}.service`]);
    expect(await layout()).toEqual({ 'c.service': 'm1' });
    expect((await explain('x.service')).summary).toContain('lead back to itself');
  });

  test('a unit that is placed and displaced within one batch finds another machine, and blocks nobody', async () => {
    await Promise.all([join('m1', { metadata: { fast: 'y' } }), join('m2')]);
    await layout();
    const units = [
      { name: 'old.service', options: unitOptions() },
      { name: 'rival.service', options: unitOptions(['Conflicts=old.service', 'MachineMetadata=fast=y']) },
      { name: 'new.service', options: unitOptions(['Replaces=old.service', 'MachineMetadata=fast=y']) },
    ];
    await must('POST', '/v1/units', { units });
    expect(await layout()).toEqual({ 'new.service': 'm1', 'old.service': 'm2', 'rival.service': 'm1' });
  });

  test('rebalancing makes the fewest moves, and keeps families together', async () => {
    await join('m1');
    const units = [1, 2, 3, 4].flatMap((n) => [
      { name: `app@${n}.service`, options: unitOptions() },
      { name: `log@${n}.service`, options: unitOptions(['MachineOf=app@%i.service']) },
    ]);
    await must('POST', '/v1/units', { units: [...units, { name: 'solo.service', options: unitOptions() }] });
    const before = await layout();
    await Promise.all([join('m2'), join('m3')]);

    const dry = await must('POST', '/v1/rebalance', { dryRun: true });
    expect(await layout()).toEqual(before);
    const { moves } = await must('POST', '/v1/rebalance');
    expect([moves, moves.length]).toEqual([dry.moves, 5]);
    const after = await layout();
    expect(after).toEqual({ ...before, ...Object.fromEntries(moves.map(({ unit, to }) => [unit, to])) });
    for (const n of [1, 2, 3, 4]) expect(after[`log@${n}.service`]).toBe(after[`app@${n}.service`]);
    expect((await must('POST', '/v1/rebalance')).moves).toEqual([]);
  });

  test('a unit that ran once stays finished, until it is changed or started again', async () => {
    const resources = { cpuMillis: 1000 };
    const content = (command) => `[Service]\nType=oneshot\nExecStart=${command}\n[X-Fleet]\nCPU=1`;
    const lease = await join('m1', { resources });
    const { hash } = await must('PUT', '/v1/units/job.service', { content: content('/bin/true') });
    await layout();
    await report('job.service', 'm1', 'inactive', { subState: 'exited', hash: 'older' });
    expect((await unit('job.service')).finished).toBe(false);
    await report('job.service', 'm1', 'inactive', { subState: 'exited', hash });
    await layout();
    expect((await must('GET', '/v1/machines/m1')).load).toMatchObject({ units: 1, cpuMillis: 0 });

    await join('m2', { resources });
    const stream = await follow('m2');
    const nextRun = () =>
      stream.next(({ data }) => data.finished === false && data.desiredState === 'launched');
    await must('DELETE', `/v1/leases/${lease}`);
    expect((await stream.next()).data).toMatchObject({ unit: 'job.service', finished: true });

    await desire('job.service', 'loaded');
    await desire('job.service', 'launched');
    await nextRun();
    await report('job.service', 'm2', 'inactive', { subState: 'exited', hash });
    await stream.next(({ data }) => data.finished);
    const changed = await must('PUT', '/v1/units/job.service', { content: content('/bin/echo') });
    expect((await nextRun()).data.hash).toBe(changed.hash);
  });

  test('a machine whose lease is full is passed over', async () => {
    const lease = await join('m1');
    const puts = Array.from({ length: MAX_KEYS_PER_LEASE - 2 }, (_, n) => ({
      op: 'put',
      key: `kfill${n}`,
      lease,
    }));
    await gateway.store.transact({ ops: puts });
    await Promise.all([join('m2'), submit('a.service'), submit('b.service')]);
    expect(await layout()).toEqual({ 'a.service': 'm2', 'b.service': 'm2' });
  });
});
