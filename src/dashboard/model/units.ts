import type { Schemas } from '../../client/index.js';
import { isTemplate } from '../../unitfile/name.js';

export type Placement = Schemas['Placement'];

/** Those that need attention come first. */
const STATES = [
  'failed',
  'pending',
  'moving',
  'stopping',
  'starting',
  'running',
  'finished',
  'stopped',
  'template',
] as const;
export type UnitState = (typeof STATES)[number];

/** A unit with its placements, and one word for how it is doing. */
export type Unit = Schemas['Unit'] & { placements: Placement[]; state: UnitState };

export function groupBy<T>(items: readonly T[], keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const group = groups.get(keyOf(item));
    if (group) group.push(item);
    else groups.set(keyOf(item), [item]);
  }
  return groups;
}

export function joinUnits(units: readonly Schemas['Unit'][], allPlacements: readonly Placement[]): Unit[] {
  const byUnit = groupBy(allPlacements, ({ unit }) => unit);
  return units.map((unit) => {
    const placements = byUnit.get(unit.name) ?? [];
    return { ...unit, placements, state: stateOf(unit, placements) };
  });
}

export const byUrgency = (a: Unit, b: Unit) => STATES.indexOf(a.state) - STATES.indexOf(b.state);

function stateOf(unit: Schemas['Unit'], placements: Placement[]): UnitState {
  const reports = (...states: string[]) =>
    placements.some(({ activeState = '' }) => states.includes(activeState));
  if (isTemplate(unit.name)) return 'template';
  if (unit.movingTo) return 'moving';
  if (unit.stoppingOn) return 'stopping';
  if (unit.finished) return 'finished';
  if (unit.desiredState !== 'inactive' && !unit.machineId && placements.length === 0) return 'pending';
  if (unit.desiredState !== 'launched')
    return reports('active', 'activating', 'deactivating') ? 'stopping' : 'stopped';
  if (reports('failed')) return 'failed';
  if (reports('active')) return 'running';
  if (placements.length > 0 && placements.every(({ finished }) => finished)) return 'finished';
  // Launched, and its process has ended by itself without a fault.
  return unit.currentState === 'launched' && reports('inactive') ? 'stopped' : 'starting';
}
