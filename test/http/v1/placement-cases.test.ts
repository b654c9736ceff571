import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { onBothRegistries, registryOf, unitOptions } from '../../support/registry.js';

const { cases } = JSON.parse(readFileSync(new URL('placement.cases.json', import.meta.url), 'utf8'));

onBothRegistries('placement cases', (gateway) => {
  const { must, join, edit, unit, layout } = registryOf(gateway);

  /** Returns the units whose requests were refused. */
  async function act(step, leases) {
    const refused = [];
    const note = (name, { status }) => {
      expect([200, 201, 400]).toContain(status);
      if (status === 400) refused.push(name);
    };
    const path = (name) => `/v1/units/${encodeURIComponent(name)}`;
    for (const [id, metadata] of Object.entries(step.join ?? {}))
      leases.set(id, await join(id, { metadata }));
    for (const id of step.leave ?? []) await must('DELETE', `/v1/leases/${leases.get(id)}`);
    for (const [id, metadata] of Object.entries(step.metadata ?? {})) await edit(id, { metadata });
    for (const { name, fleet, desired } of step.put ?? []) {
      note(name, await gateway.put(path(name), { options: unitOptions(fleet), desiredState: desired }));
    }
    for (const [name, desiredState] of Object.entries(step.desire ?? {})) {
      note(name, await gateway.patch(path(name), { desiredState }));
    }
    for (const name of step.destroy ?? []) await must('DELETE', path(name));
    return refused;
  }

  async function checkOutcome(name, outcome, where) {
    if (outcome.oneOf) return expect(outcome.oneOf, name).toContain(where[name]);
    if (outcome.all) return expect(where[name], name).toBe(outcome.all.join());
    expect(where[name], name).toBeUndefined();
    expect((await unit(name)).desiredState === 'inactive', name).toBe(outcome === 'unplaced');
  }

  test.each(cases)('$id', async ({ steps }) => {
    const leases = new Map();
    let before = {};
    for (const step of steps) {
      const refused = await act(step, leases);
      const where = await layout();
      const expected = Object.entries(step.expect ?? {});
      expect(refused).toEqual(expected.filter(([, outcome]) => outcome === 'invalid').map(([name]) => name));
      for (const [name, outcome] of expected)
        if (outcome !== 'invalid') await checkOutcome(name, outcome, where);

      const machinesOf = (group) =>
        new Set(group.map((name) => where[name] ?? expect.fail(`${name} is unplaced`)));
      for (const group of step.together ?? []) expect(machinesOf(group).size).toBe(1);
      for (const group of step.apart ?? []) expect(machinesOf(group).size).toBe(group.length);
      if (step.loads) {
        const { items } = await must('GET', '/v1/machines');
        expect(items.map(({ load }) => load.units).sort()).toEqual(step.loads);
      }
      for (const name of step.stay === 'all' ? Object.keys(before) : (step.stay ?? [])) {
        expect(where[name], name).toBe(before[name]);
      }
      before = where;
    }
  });
});
