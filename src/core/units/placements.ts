import type { Revision } from '../../store/contract.js';
import { isTemplate } from '../../unitfile/name.js';
import type { Context } from '../context.js';
import { invalid, quote, Refusal } from '../errors.js';
import { machineNotFound } from '../machines/records.js';
import { listSpan, type Page, type PageQuery } from '../paging.js';
import { commit } from '../scheduler/commit.js';
import { type Draft, drafting } from '../scheduler/draft.js';
import { type Explanation, explain } from '../scheduler/explain.js';
import { allRefusals } from '../scheduler/fit.js';
import { isCurrent, type Placement, type RunState } from '../scheduler/model.js';
import { type Move, planRebalance } from '../scheduler/rebalance.js';
import { readAround, readEverything, type Scope } from '../scheduler/view.js';
import { RACED, readRange, untilWon } from '../transactions.js';
import { readEach } from './reads.js';
import {
  assignmentKeys,
  decodeState,
  decodeWhereabouts,
  finishedKey,
  heartbeatKeys,
  placementKeys,
  stateKeys,
  unitNotFound,
} from './records.js';
import { currentStateOf } from './status.js';

/** Each try reads the whole cluster, so a rebalance gives up sooner than other writes. */
const MAX_REBALANCE_TRIES = 5;

export interface PlacementView {
  unit: string;
  machineId: string;
  token: Revision;
  currentState: RunState;
  finished: boolean;
  /** These come from the machine's last report, if it has made one. */
  runningHash?: string;
  activeState?: string;
  subState?: string;
}

export interface PlacementQuery extends PageQuery {
  unit?: string;
  machineId?: string;
}

export interface Rebalanced {
  moves: Move[];
  dryRun: boolean;
  /** It stopped at the limit, and another would find more. */
  more: boolean;
}

/** Where units are, and moving them by hand. */
export class Placements {
  constructor(private readonly context: Context) {}

  /** The units that machines have been given: not those still on their way in or out. */
  async list({ unit, machineId, ...query }: PlacementQuery): Promise<Page<PlacementView>> {
    const names = unit === undefined ? [] : [unit];
    const span =
      machineId === undefined ? placementKeys.span(...names) : assignmentKeys.span(machineId, ...names);
    const page = await listSpan(this.context.store, span, query, (entry) => {
      const placement = decodeWhereabouts(entry);
      return placement.phase === 'assigned' ? placement : undefined;
    });
    return { ...page, items: await this.#describe(page.items) };
  }

  /** Places a unit, or with its present token moves it. `waiting` says that something must stop first. */
  async place(
    name: string,
    machineId: string,
    ifToken?: Revision,
  ): Promise<PlacementView & { waiting: boolean }> {
    const { store } = this.context;
    const placed = await untilWon(async () => {
      const cluster = await readAround(store, name, { machineIds: [machineId], withNeighbours: true });
      const actions = drafting(cluster, (draft) => placeByHand(draft, name, machineId, ifToken));
      const revision = await commit(store, cluster, actions, { dependsOn: name });
      if (revision === RACED) return RACED;
      const made = actions.find((action) => action.unit === name && action.machineId === machineId)?.after;
      const { phase, token = revision } = made ?? cluster.placementsOf(name).get(machineId) ?? {};
      return { unit: name, machineId, token, waiting: phase === 'waiting' };
    });
    const [view] = await this.#describe([placed]);
    return { currentState: 'inactive', finished: false, ...view, ...placed };
  }

  /** Takes a unit off its machine, which must be `machineId` if that is given. An unplaced unit is no fault. */
  async unplace(name: string, machineId?: string): Promise<void> {
    await this.#change(name, { withNeighbours: true }, (draft) => {
      const { cluster } = draft;
      const unit = cluster.units.get(name);
      if (!unit) throw unitNotFound(name);
      if (unit.rules.global)
        throw invalid(`unit ${quote(name)} is global, so only its rules say where it is`);
      const placement = cluster.currentPlacement(name);
      if (placement && machineId !== undefined && placement.machineId !== machineId) {
        throw placedOn('placed_elsewhere', placement, `, not on ${quote(machineId)}`);
      }
      if (placement) draft.withdraw(placement);
    });
  }

  /**
   * Call when a machine has stopped a unit that was taken from it. The scheduler would do the same on
   * seeing the report, but moves by hand must also finish where none runs.
   */
  async release(name: string, machineId: string): Promise<void> {
    await this.#change(name, { machineIds: [machineId], maxPlacements: 0 }, (draft) =>
      advance(draft, name, machineId),
    );
    await this.#handOver(name);
  }

  explain(name: string, query: PageQuery): Promise<Explanation> {
    return explain(this.context.store, name, query);
  }

  /** Makes the fewest moves that level the active machines' unit counts. */
  async rebalance(dryRun: boolean): Promise<Rebalanced> {
    const { store } = this.context;
    for (let tries = 0; tries < MAX_REBALANCE_TRIES; tries++) {
      const { cluster } = await readEverything(store);
      const { moves, actions, more } = planRebalance(cluster);
      if (dryRun || (await commit(store, cluster, actions)) !== RACED) return { moves, dryRun, more };
    }
    throw new Refusal(
      'contended',
      `the cluster changed under ${MAX_REBALANCE_TRIES} plans in a row; try again`,
    );
  }

  /** Gives a moved unit to the machine that waits for it, and then the units that waited there for this one. */
  async #handOver(name: string): Promise<void> {
    const { entries } = await readRange(this.context.store, { ...placementKeys.span(name), limit: 1 });
    const next = entries[0] && decodeWhereabouts(entries[0]);
    if (next?.phase !== 'waiting' || next.by === 'scheduler') return;
    let followers: Placement[] = [];
    await this.#change(name, { withNeighbours: true }, (draft) => {
      advance(draft, name, next.machineId);
      const host = draft.cluster.hosts.get(next.machineId);
      const arrived = host?.placements.get(name)?.phase === 'assigned';
      followers = arrived
        ? [...host.picky.values()].filter(({ rules }) => rules.machineOf.includes(name))
        : [];
    });
    for (const { unit } of followers) await this.#handOver(unit);
  }

  async #change(name: string, scope: Scope, edit: (draft: Draft) => void): Promise<void> {
    const { store } = this.context;
    await untilWon(async () => {
      const cluster = await readAround(store, name, scope);
      return commit(store, cluster, drafting(cluster, edit));
    });
  }

  async #describe(
    placements: Pick<PlacementView, 'unit' | 'machineId' | 'token'>[],
  ): Promise<PlacementView[]> {
    const read = await readEach(this.context.store, placements, ({ unit, machineId }) => ({
      states: { key: stateKeys.key(unit, machineId) },
      heartbeats: { key: heartbeatKeys.key(unit, machineId) },
      ranOnce: { key: finishedKey(unit) },
      ranHere: { key: finishedKey(unit, machineId) },
    }));
    return read.map(([{ unit, machineId, token }, { states, heartbeats, ranOnce, ranHere }]) => {
      const state = states[0] && decodeState(states[0]);
      return {
        unit,
        machineId,
        token,
        currentState: currentStateOf(state !== undefined, heartbeats.length > 0),
        finished: ranOnce.length + ranHere.length > 0,
        runningHash: state?.hash,
        activeState: state?.activeState,
        subState: state?.subState,
      };
    });
  }
}

function advance(draft: Draft, name: string, machineId: string): void {
  const host = draft.cluster.hosts.get(machineId);
  if (host) draft.advance(name, host);
}

function placeByHand(draft: Draft, name: string, machineId: string, ifToken: Revision | undefined): void {
  const { cluster } = draft;
  const unit = cluster.units.get(name);
  const host = cluster.hosts.get(machineId);
  if (!unit) throw unitNotFound(name);
  if (!host?.machine) throw machineNotFound(machineId);
  if (isTemplate(name)) throw unfit(name, machineId, ['takes instances, not templates']);
  if (unit.rules.global) throw unfit(name, machineId, ['takes global units only from the scheduler']);

  const present = cluster.currentPlacement(name);
  if (present && present.token !== ifToken) {
    throw placedOn('already_placed', present, `; to move it, give ifToken ${present.token}`);
  }
  if (!present && ifToken !== undefined) {
    throw new Refusal('placed_elsewhere', `ifToken is ${ifToken}, but unit ${quote(name)} is on no machine`);
  }
  const stays = present?.machineId === machineId;
  if (present && !stays) draft.withdraw(present);
  for (const copy of [...cluster.placementsOf(name).values()]) {
    if (!isCurrent(copy)) advance(draft, name, copy.machineId);
  }
  if (stays) {
    // With no scheduler, nothing else notices that a lost machine or an expired state has cleared the way.
    draft.advance(name, host);
    return;
  }

  const applicant = cluster.applicantOf(unit);
  const reasons = allRefusals(applicant, host);
  if (reasons.length > 0) throw unfit(name, machineId, reasons);
  draft.place(applicant, host, 'hand');
}

function placedOn(
  code: 'already_placed' | 'placed_elsewhere',
  { unit, machineId, token }: Placement,
  more: string,
) {
  return new Refusal(code, `unit ${quote(unit)} is placed on ${quote(machineId)}${more}`, {
    machineId,
    token,
  });
}

function unfit(name: string, machineId: string, reasons: string[]): Refusal {
  const detail = `unit ${quote(name)} cannot go on machine ${quote(machineId)}, which ${reasons.join(', and ')}`;
  return new Refusal('unfit', detail, { reasons });
}
