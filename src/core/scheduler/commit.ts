import { fromJson } from '../../store/bytes.js';
import type { Condition, Op, Revision, Store } from '../../store/contract.js';
import { ignoring } from '../errors.js';
import { ledgerKeys } from '../machines/records.js';
import { atRevision, RACED } from '../transactions.js';
import { unchangedSince } from '../units/reads.js';
import {
  activityKeys,
  assignmentKeys,
  encodePlacement,
  lastChangeKey,
  NOTE_CHANGE,
  placementKeys,
  unitKeys,
} from '../units/records.js';
import type { Cluster } from './cluster.js';
import { type Action, addLoad, type Load } from './model.js';

export interface Extras {
  /** More that must hold, such as the scheduler's lock. */
  when?: readonly Condition[];
  /** A unit that this changes, and that must be as it was read even if no action concerns it. */
  dependsOn?: string;
  /** Demands that no unit at all was edited or placed meanwhile: far cheaper to check, but easier to lose. */
  inBulk?: boolean;
  /** Written in the same transaction. */
  ops?: readonly Op[];
}

/**
 * Writes actions in one transaction, unless something they were decided from has changed: a unit, a
 * machine's version, a report of whether a unit may be running, or where else a newly placed unit is.
 */
export async function commit(
  store: Store,
  cluster: Cluster,
  actions: readonly Action[],
  extras: Extras = {},
): Promise<Revision | typeof RACED> {
  const when = [...(extras.when ?? [])];
  const ops = [...(extras.ops ?? [])];
  if (actions.length + ops.length === 0) return cluster.revision;
  const units = new Set(extras.dependsOn === undefined ? [] : [extras.dependsOn]);
  const arriving = new Set(units);
  const loads = new Map<string, Load>();

  for (const { unit, machineId, before, after } of actions) {
    const host = cluster.hosts.get(machineId);
    if (!host?.machine || !host.ledger) return RACED;
    if (!loads.has(machineId)) when.push(atRevision(ledgerKeys.key(machineId), host.ledger.revision));
    loads.set(machineId, addLoad(addLoad(loads.get(machineId) ?? host.ledger.load, before, -1), after, 1));
    if (cluster.units.has(unit)) units.add(unit);

    const keys = [placementKeys.key(unit, machineId), assignmentKeys.key(machineId, unit)];
    if (after) {
      const value = encodePlacement(after);
      for (const key of keys) ops.push({ op: 'put', key, value, lease: host.machine.lease });
      if (after.token === undefined && !after.rules.global) arriving.add(unit);
    } else {
      for (const key of keys) ops.push({ op: 'delete', key });
      when.push(atRevision(activityKeys.key(machineId, unit), host.activity.get(unit)?.revision ?? 0));
    }
  }
  if (extras.inBulk) {
    when.push(unchangedSince({ key: lastChangeKey }, cluster.revision));
  } else {
    for (const unit of units)
      when.push(atRevision(unitKeys.key(unit), cluster.units.get(unit)?.revision ?? 0));
    for (const unit of arriving) when.push(unchangedSince(placementKeys.span(unit), cluster.revision));
  }
  if (arriving.size > 0) ops.push(NOTE_CHANGE);
  for (const [machineId, load] of loads)
    ops.push({ op: 'put', key: ledgerKeys.key(machineId), value: fromJson(load) });

  const result = await store.transact({ when, ops }).catch(ignoring('lease_not_found'));
  return result?.succeeded ? result.revision : RACED;
}
