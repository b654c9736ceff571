import { fromJson, prefixSpan } from '../../store/bytes.js';
import type { Condition, Entry, Op } from '../../store/contract.js';
import { templateOf } from '../../unitfile/name.js';
import type { Context } from '../context.js';
import { invalid, quote, Refusal } from '../errors.js';
import { listSpan, type Page, type PageQuery } from '../paging.js';
import { commit } from '../scheduler/commit.js';
import { drafting } from '../scheduler/draft.js';
import { isCurrent, type RunState } from '../scheduler/model.js';
import { readAround } from '../scheduler/view.js';
import { atRevision, RACED, readEntry, readRange, untilWon } from '../transactions.js';
import { type Content, contentOf, recordAfter, type UnitWrite } from './content.js';
import { readEach } from './reads.js';
import {
  activityKeys,
  assignmentKeys,
  decodePlacement,
  decodeUnit,
  finishedKeys,
  heartbeatKeys,
  NOTE_CHANGE,
  type StoredUnit,
  stateKeys,
  unitKeys,
  unitNotFound,
} from './records.js';
import { type Unit, unplaced, withStatus } from './status.js';

export const MAX_BATCH_UNITS = 1000;
/** A global unit leaves this many machines in one transaction. */
const MAX_WITHDRAWN = 500;

export interface Written {
  unit: Unit;
  created: boolean;
  /** What was accepted, but will not do what it seems to. */
  warnings: string[];
}

export interface UnitQuery extends PageQuery {
  prefix?: string;
  machineId?: string;
  desiredState?: RunState;
}

export class Units {
  constructor(private readonly context: Context) {}

  async get(name: string): Promise<Unit> {
    const entry = await readEntry(this.context.store, unitKeys.key(name));
    const [unit] = await withStatus(this.context.store, entry ? [decodeUnit(entry)] : []);
    if (!unit) throw unitNotFound(name);
    return unit;
  }

  async list({ prefix = '', machineId, desiredState, ...query }: UnitQuery): Promise<Page<Unit>> {
    const { store } = this.context;
    const pick = (entry: Entry) => {
      const unit = decodeUnit(entry);
      return desiredState === undefined || unit.desiredState === desiredState ? unit : undefined;
    };
    if (machineId === undefined) {
      const page = await listSpan(store, prefixSpan(unitKeys.startingWith(prefix)), query, pick);
      return { ...page, items: await withStatus(store, page.items) };
    }
    const span = prefixSpan(assignmentKeys.within(machineId).startingWith(prefix));
    const page = await listSpan(store, span, query, (entry) => {
      const { unit, phase } = decodePlacement(entry);
      return phase === 'assigned' ? unit : undefined;
    });
    const entries = await this.#readUnits(page.items);
    return {
      ...page,
      items: await withStatus(
        store,
        [...entries.values()].flatMap((entry) => pick(entry) ?? []),
      ),
    };
  }

  /** Creates or updates a unit. What the write leaves out is kept. */
  async put(write: UnitWrite): Promise<Written> {
    const [written] = await this.putAll([write]);
    if (!written) throw new Error('a write gave no result');
    return written;
  }

  /** All or nothing. An instance may copy a template that comes in the same call. */
  async putAll(writes: readonly UnitWrite[]): Promise<Written[]> {
    const contents = new Map<string, Content | undefined>();
    for (const write of writes) {
      if (contents.has(write.name)) throw invalid(`unit ${quote(write.name)} is listed twice`);
      contents.set(write.name, contentOf(write));
    }
    const stored = await untilWon(() => this.#write(writes, contents));
    const updated = stored.flatMap(({ unit, created }) => (created ? [] : unit));
    const statuses = new Map(
      (await withStatus(this.context.store, updated)).map((unit) => [unit.name, unit]),
    );
    return stored.map((written) => ({
      ...written,
      unit: statuses.get(written.unit.name) ?? unplaced(written.unit),
    }));
  }

  setDesiredState(name: string, desiredState: RunState): Promise<Unit> {
    return untilWon(async () => {
      const entry = await readEntry(this.context.store, unitKeys.key(name));
      if (!entry) throw unitNotFound(name);
      try {
        return (await this.put({ name, desiredState, ifRevision: entry.modRevision })).unit;
      } catch (error) {
        if (error instanceof Refusal && error.code === 'revision_mismatch') return RACED;
        throw error;
      }
    });
  }

  /** Drops a unit with its placements, states and heartbeats. */
  async destroy(name: string): Promise<void> {
    let left = await untilWon(() => this.#withdraw(name, true));
    while (left > 0) left = await untilWon(() => this.#withdraw(name, false));
  }

  async #write(writes: readonly UnitWrite[], contents: ReadonlyMap<string, Content | undefined>) {
    const templates = writes.flatMap(({ name }) => (contents.get(name) ? [] : (templateOf(name) ?? [])));
    const names = [...new Set([...contents.keys(), ...templates])];
    const entries = await this.#readUnits(names);
    const found = new Map([...entries].map(([name, entry]) => [name, decodeUnit(entry)]));
    const templateFor = (name: string) => {
      const template = templateOf(name) ?? '';
      const source = contents.get(template) ?? found.get(template);
      return source && { options: source.options, hash: source.hash, warnings: [] };
    };

    const ops: Op[] = [];
    const results = writes.map((write) => {
      const { name } = write;
      const before = found.get(name);
      checkRevision(write, before);
      const { record, warnings } = recordAfter(
        write,
        contents.get(name) ?? (before ? undefined : templateFor(name)),
        before,
      );
      const value = fromJson(record);
      const changed = value !== entries.get(name)?.value;
      if (changed) ops.push({ op: 'put', key: unitKeys.key(name), value });
      if (before && (before.hash !== record.hash || before.desiredState !== record.desiredState)) {
        ops.push({ op: 'delete', ...finishedKeys.span(name) });
      }
      return { name, record, before, changed, warnings };
    });
    if (results.some(({ before, changed }) => before && changed)) ops.push(NOTE_CHANGE);
    const when: Condition[] = names.map((name) =>
      atRevision(unitKeys.key(name), found.get(name)?.revision ?? 0),
    );
    const { succeeded, revision } = await this.context.store.transact({ when, ops });
    if (!succeeded) return RACED;
    return results.map(({ name, record, before, changed, warnings }) => {
      const createRevision = before?.createRevision ?? revision;
      const unit: StoredUnit = before && !changed ? before : { name, ...record, revision, createRevision };
      return { unit, created: !before, warnings };
    });
  }

  async #readUnits(names: readonly string[]): Promise<Map<string, Entry>> {
    const read = await readEach(this.context.store, names, (name) => ({ unit: { key: unitKeys.key(name) } }));
    return new Map(read.flatMap(([name, { unit }]) => unit.map((entry) => [name, entry] as const)));
  }

  /** Takes a unit off a batch of machines, first deleting it if asked. Returns how many machines are left. */
  async #withdraw(name: string, deleting: boolean) {
    const { store } = this.context;
    const cluster = await readAround(store, name);
    const exists = cluster.units.has(name);
    if (deleting && !exists) throw unitNotFound(name);
    if (exists && !deleting) return 0;

    const current = [...cluster.placementsOf(name).values()].filter(isCurrent);
    const actions = drafting(cluster, (draft) => {
      for (const placement of current.slice(0, MAX_WITHDRAWN)) draft.withdraw(placement);
    });
    const ops: Op[] = [];
    if (deleting) {
      const states = await readRange(store, { ...stateKeys.span(name), keysOnly: true });
      // A machine that may be running the unit keeps its mark until it reports the unit stopped.
      const idle = states.entries
        .map(({ key }) => stateKeys.parts(key)[1] ?? '')
        .filter((id) => !cluster.hosts.get(id)?.activity.get(name)?.busy);
      const spans = [unitKeys, stateKeys, heartbeatKeys, finishedKeys].map((keys) => keys.span(name));
      const marks = idle.map((id) => ({ key: activityKeys.key(id, name) }));
      ops.push(...[...spans, ...marks].map((span): Op => ({ op: 'delete', ...span })));
    }
    const committed = await commit(store, cluster, actions, { dependsOn: name, ops });
    return committed === RACED ? RACED : current.length - MAX_WITHDRAWN;
  }
}

function checkRevision({ name, ifRevision }: UnitWrite, before: StoredUnit | undefined): void {
  const revision = before?.revision ?? 0;
  if (ifRevision === undefined || ifRevision === revision) return;
  const found = before ? `is at revision ${revision}` : 'does not exist';
  throw new Refusal('revision_mismatch', `ifRevision is ${ifRevision}, but unit ${quote(name)} ${found}`, {
    revision,
  });
}
