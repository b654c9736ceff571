import { type Bytes, EMPTY, fromJson, toJson } from '../../store/bytes.js';
import type { Condition, Entry, LeaseId, Op, Revision } from '../../store/contract.js';
import { valuesOf } from '../../unitfile/syntax.js';
import type { Context } from '../context.js';
import { ignoring, quote, Refusal } from '../errors.js';
import { internalLeaseId } from '../leases/ids.js';
import { machineKeys, machineNotFound } from '../machines/records.js';
import { listSpan, type Page, type PageQuery } from '../paging.js';
import { atRevision, entryOf, RACED, untilWon } from '../transactions.js';
import type { Placements } from './placements.js';
import { readEach } from './reads.js';
import {
  activityKeys,
  BUSY,
  decodeState,
  decodeUnit,
  decodeWhereabouts,
  finishedKey,
  heartbeatKeys,
  IDLE,
  placementKeys,
  planningView,
  type StateRecord,
  type StoredUnit,
  stateKeys,
  type UnitState,
  unitKeys,
  unitNotFound,
} from './records.js';

export const MAX_MESSAGE_LENGTH = 8192;
export const MAX_WARNINGS = 64;
export const MAX_WARNING_LENGTH = 512;

export interface StateReport extends StateRecord {
  /** Refuses the report, as `fenced`, unless the unit is still on this machine with this token. */
  token?: Revision;
}

const STATE_FILTERS = ['name', 'machineId', 'hash', 'loadState', 'activeState', 'subState'] as const;

export type StateQuery = PageQuery & Partial<Pick<UnitState, (typeof STATE_FILTERS)[number]>>;

/** What machines say of their units: states and heartbeats. */
export class Reports {
  constructor(
    private readonly context: Context,
    private readonly placements: Placements,
    private readonly quarantineMs: number,
  ) {}

  async saveState(name: string, machineId: string, report: StateReport): Promise<UnitState> {
    const { token, hash, loadState, activeState, subState, message, warnings, ttlMs } = report;
    const state: StateRecord = { hash, loadState, activeState, subState, message, warnings, ttlMs };
    const key = stateKeys.key(name, machineId);
    const stopped = activeState === 'inactive';
    return untilWon(async () => {
      const { unit, machineLease, placement, before, unchanged } = await this.#read(name, machineId, key);
      if (!unit) {
        if (!stopped || !placement) throw unitNotFound(name);
        // The last word on a destroyed unit is heard, but not kept.
        const revision = await this.removeState(name, machineId);
        return { name, machineId, ...state, revision };
      }
      // A placement that is still waiting has its token, but no leave to start.
      const given =
        placement && placement.phase !== 'waiting' && (token ?? placement.token) === placement.token;
      if (token !== undefined && !given && !stopped) {
        throw new Refusal(
          'fenced',
          `token ${token} does not place unit ${quote(name)} on machine ${quote(machineId)}`,
        );
      }
      if (token !== undefined && activeState === 'activating' && planningView(unit).rules.exclusive) {
        unchanged.push(await this.#outOfQuarantine(name));
      }
      const value = fromJson(state);
      const { lease, ops } = leaseFor(ttlMs, before, machineLease);
      const same = before?.value === value && before.lease === lease;
      if (!same) {
        ops.push({ op: 'put', key, value, lease });
        ops.push({ op: 'put', key: activityKeys.key(machineId, name), value: stopped ? IDLE : BUSY, lease });
        if (given && hasFinished(unit, state)) ops.push(markFinished(unit, machineId));
      }
      const revision = await this.#write(unchanged, ops);
      if (revision === RACED) return RACED;
      if (stopped && placement?.phase === 'stopping') await this.placements.release(name, machineId);
      return { name, machineId, ...state, revision: same ? before.modRevision : revision };
    });
  }

  /** Says that the machine no longer has the unit. It succeeds whether or not either still exists. */
  async removeState(name: string, machineId: string): Promise<Revision> {
    const result = await this.context.store.transact({
      ops: [
        { op: 'range', key: placementKeys.key(name, machineId) },
        { op: 'delete', key: stateKeys.key(name, machineId) },
        { op: 'delete', key: activityKeys.key(machineId, name) },
      ],
    });
    const placed = entryOf(result);
    if (placed && decodeWhereabouts(placed).phase === 'stopping')
      await this.placements.release(name, machineId);
    return result.revision;
  }

  /** In order of unit and then machine. */
  async listStates(query: StateQuery): Promise<Page<UnitState>> {
    const { store } = this.context;
    const { name, machineId } = query;
    const pick = (entry: Entry) => {
      const state = decodeState(entry);
      return STATE_FILTERS.every((field) => (query[field] ?? state[field]) === state[field])
        ? state
        : undefined;
    };
    if (name !== undefined || machineId === undefined) {
      const parts = name === undefined ? [] : machineId === undefined ? [name] : [name, machineId];
      return listSpan(store, stateKeys.span(...parts), query, pick);
    }
    const page = await listSpan(
      store,
      activityKeys.span(machineId),
      query,
      ({ key }) => activityKeys.parts(key)[1],
    );
    const read = await readEach(store, page.items, (unit) => ({
      state: { key: stateKeys.key(unit, machineId) },
    }));
    return { ...page, items: read.flatMap(([, { state }]) => state.flatMap((entry) => pick(entry) ?? [])) };
  }

  /** Says that the machine has launched the unit. */
  async beat(name: string, machineId: string, ttlMs?: number): Promise<void> {
    const key = heartbeatKeys.key(name, machineId);
    await untilWon(async () => {
      const { unit, machineLease, before, unchanged } = await this.#read(name, machineId, key);
      if (!unit) throw unitNotFound(name);
      const { lease, ops } = leaseFor(ttlMs, before, machineLease);
      if (before?.lease !== lease) ops.push({ op: 'put', key, value: fromJson({ ttlMs }), lease });
      return this.#write(unchanged, ops);
    });
  }

  async clearHeartbeat(name: string, machineId: string): Promise<void> {
    await this.context.store.transact({ ops: [{ op: 'delete', key: heartbeatKeys.key(name, machineId) }] });
  }

  /**
   * Lost history may have undone a move, and the copy that it started may still run elsewhere. So an exclusive
   * unit waits out the quarantine, as a lock does. Gives the guard that keeps this true until the write.
   */
  async #outOfQuarantine(name: string): Promise<Condition> {
    const { sinceLossMs = Number.POSITIVE_INFINITY } = await this.context.store.step();
    if (sinceLossMs >= this.quarantineMs) return { field: 'intact', forMs: this.quarantineMs };
    throw new Refusal(
      'lock_quarantined',
      `the store may have lost history, so exclusive unit ${quote(name)} may not start for ${this.quarantineMs} ms after that`,
    );
  }

  async #read(name: string, machineId: string, reportKey: Bytes) {
    const keys = [
      unitKeys.key(name),
      machineKeys.key(machineId),
      placementKeys.key(name, machineId),
      reportKey,
    ];
    const read = await this.context.store.transact({ ops: keys.map((key) => ({ op: 'range', key })) });
    const entries = keys.map((_, index) => entryOf(read, index));
    const [stored, machine, placed, before] = entries;
    if (machine?.lease === undefined) throw stored ? machineNotFound(machineId) : unitNotFound(name);
    return {
      unit: stored && decodeUnit(stored),
      machineLease: machine.lease,
      placement: placed && decodeWhereabouts(placed),
      before,
      unchanged: keys.map((key, index) => atRevision(key, entries[index]?.modRevision ?? 0)),
    };
  }

  async #write(when: Condition[], ops: Op[]): Promise<Revision | typeof RACED> {
    const result = await this.context.store.transact({ when, ops }).catch(ignoring('lease_not_found'));
    return result?.succeeded ? result.revision : RACED;
  }
}

/** The lease for a report: its machine's, or with a TTL one of its own, which the same TTL renews. */
function leaseFor(
  ttlMs: number | undefined,
  before: Entry | undefined,
  machineLease: LeaseId,
): { lease: LeaseId; ops: Op[] } {
  if (ttlMs === undefined) return { lease: machineLease, ops: [] };
  if (before?.lease !== undefined && toJson<{ ttlMs?: number }>(before.value).ttlMs === ttlMs) {
    return { lease: before.lease, ops: [{ op: 'renew', id: before.lease }] };
  }
  const lease = internalLeaseId();
  return { lease, ops: [{ op: 'grant', id: lease, ttlMs, meta: EMPTY }] };
}

function hasFinished({ options, hash, desiredState }: StoredUnit, state: StateRecord): boolean {
  const exited =
    state.loadState === 'loaded' && state.activeState === 'inactive' && state.subState === 'exited';
  const runsOnce = valuesOf(options, 'Service', 'Type').at(-1) === 'oneshot';
  return exited && runsOnce && state.hash === hash && desiredState === 'launched';
}

function markFinished(unit: StoredUnit, machineId: string): Op {
  const key = finishedKey(unit.name, planningView(unit).rules.global ? machineId : undefined);
  return { op: 'txn', when: [atRevision(key, 0)], ops: [{ op: 'put', key, value: EMPTY }] };
}
