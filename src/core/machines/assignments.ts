import type { Revision } from '../../store/contract.js';
import type { UnitOption } from '../../unitfile/syntax.js';
import type { Context } from '../context.js';
import type { Notice, Subscription } from '../events/subscription.js';
import { addressOf } from '../keyspace.js';
import { applicantOf, covers } from '../scheduler/model.js';
import { entryOf, resultOf } from '../transactions.js';
import { readEach } from '../units/reads.js';
import {
  assignmentKeys,
  decodePlacement,
  decodeUnit,
  finishedKey,
  finishedKeys,
  planningView,
  unitKeys,
} from '../units/records.js';
import { machineKeys, machineNotFound } from './records.js';

/** All that an agent needs in order to run a unit. */
export interface Assignment {
  unit: string;
  options: UnitOption[];
  hash: string;
  desiredState: 'loaded' | 'launched';
  token: Revision;
  /** It runs once, and has: do not run it again. */
  finished: boolean;
  /** The unit's revision. */
  revision: Revision;
}

export type PlacementRef = Pick<Assignment, 'unit' | 'token'>;

export interface AssignmentSet {
  machineId: string;
  lease: string;
  assignments: Assignment[];
  /** Still placed here, but with an edit that the scheduler has yet to check. The machine leaves them as they are. */
  held: PlacementRef[];
  /** Units taken off this machine that it has yet to report stopped. */
  stopping: PlacementRef[];
  revision: Revision;
}

export interface AssignmentListener {
  onAssignments(set: AssignmentSet): void;
  onAssigned(assignment: Assignment): void;
  onUnassigned(gone: PlacementRef): void;
  /** The machine left, history was lost, or with `error` the store failed. Following again starts afresh. */
  onEnd(error?: unknown): void;
}

/** Serves every machine's stream on a gateway. They share one watch on the units. */
export class AssignmentFeed {
  readonly #followers = new Set<Follower>();
  readonly #byUnit = new Map<string, Set<Follower>>();
  #units: Subscription | undefined;

  constructor(readonly context: Context) {}

  /** Resolves once the whole set has been delivered. */
  async follow(machineId: string, listener: AssignmentListener, signal: AbortSignal): Promise<void> {
    const read = await this.context.store.transact({
      ops: [
        { op: 'range', key: machineKeys.key(machineId), keysOnly: true },
        { op: 'range', ...assignmentKeys.span(machineId), keysOnly: true },
      ],
    });
    const lease = entryOf(read)?.lease;
    if (lease === undefined) throw machineNotFound(machineId);
    if (signal.aborted) return;
    const units = resultOf('range', read, 1).entries.map(({ key }) => assignmentKeys.parts(key)[1] ?? '');
    const follower = new Follower(this, machineId, listener);
    this.#followers.add(follower);
    this.#units ??= this.#watchUnits(read.revision);
    signal.addEventListener('abort', () => follower.close(), { once: true });
    await follower.start(units, lease, read.revision);
  }

  /** Call before reading a unit, so that no later change to it can slip past. */
  track(unit: string, follower: Follower): void {
    this.#byUnit.set(unit, (this.#byUnit.get(unit) ?? new Set<Follower>()).add(follower));
  }

  untrack(unit: string, follower: Follower): void {
    const followers = this.#byUnit.get(unit);
    followers?.delete(follower);
    if (followers?.size === 0) this.#byUnit.delete(unit);
  }

  drop(follower: Follower): void {
    this.#followers.delete(follower);
    if (this.#followers.size > 0) return;
    this.#units?.close();
    this.#units = undefined;
  }

  #watchUnits(after: Revision): Subscription {
    const endAll = (error?: unknown) => {
      for (const follower of [...this.#followers]) follower.end(error);
    };
    return this.context.feed.watch(after, {
      prefixes: [unitKeys.prefix, finishedKeys.prefix],
      fresh: true,
      onChanges: (notices) => {
        for (const { change } of notices) {
          const key = addressOf(change);
          const [unit = '', only] = (unitKeys.has(key) ? unitKeys : finishedKeys).parts(key);
          for (const follower of this.#byUnit.get(unit) ?? []) {
            if (!only || only === follower.machineId) follower.review(unit);
          }
        }
      },
      onReset: () => endAll(),
      onError: endAll,
    });
  }
}

/** What the store says of one unit on one machine. */
interface Finding {
  unit: string;
  assignment?: Assignment;
  /** The scheduler has found that the unit's present rules hold here. */
  admitted?: boolean;
  /** The token of a placement that waits for this machine to stop the unit. */
  stopping?: Revision;
}

/** One stream. A change only marks a unit; what is sent comes from reading it, so it is never out of order. */
class Follower {
  readonly #tracked = new Set<string>();
  readonly #stale = new Set<string>();
  /** Of a held unit, only the token has been sent. */
  readonly #sent = new Map<string, Pick<Assignment, 'token'> & Partial<Assignment>>();
  /** By unit, the token that the machine was last told to give up. */
  readonly #dismissed = new Map<string, Revision>();
  #subscription: Subscription | undefined;
  #reading = true;
  #closed = false;

  constructor(
    private readonly feed: AssignmentFeed,
    readonly machineId: string,
    private readonly listener: AssignmentListener,
  ) {}

  async start(units: string[], lease: string, revision: Revision): Promise<void> {
    const { machineId } = this;
    const findings = await this.#read(units).catch((error) => {
      this.close();
      throw error;
    });
    if (this.#closed) return;
    const set: AssignmentSet = { machineId, lease, assignments: [], held: [], stopping: [], revision };
    for (const { unit, assignment, admitted, stopping } of findings) {
      if (assignment && admitted) {
        set.assignments.push(assignment);
        this.#remember(assignment);
      } else if (assignment) {
        set.held.push({ unit, token: assignment.token });
        this.#sent.set(unit, { token: assignment.token });
      } else if (stopping) {
        set.stopping.push({ unit, token: stopping });
        this.#dismissed.set(unit, stopping);
      }
    }
    this.#subscription = this.feed.context.feed.watch(revision, {
      prefixes: [machineKeys.key(machineId), assignmentKeys.key(machineId)],
      fresh: true,
      onChanges: (notices) => this.#notice(notices),
      onReset: () => this.end(),
      onError: (error) => this.end(error),
    });
    this.listener.onAssignments(set);
    this.#catchUp().catch((error) => this.end(error));
  }

  review(unit: string): void {
    this.#stale.add(unit);
    if (!this.#reading) this.#catchUp().catch((error) => this.end(error));
  }

  end(error?: unknown): void {
    if (this.#closed) return;
    this.close();
    this.listener.onEnd(error);
  }

  close(): void {
    this.#closed = true;
    this.#subscription?.close();
    for (const unit of this.#tracked) this.feed.untrack(unit, this);
    this.feed.drop(this);
  }

  #notice(notices: Notice[]): void {
    if (notices.some(({ change }) => change.type === 'delete' && machineKeys.has(change.previous.key))) {
      for (const [unit, { token }] of this.#sent) this.listener.onUnassigned({ unit, token });
      this.end();
      return;
    }
    for (const key of notices.map(({ change }) => addressOf(change))) {
      if (assignmentKeys.has(key)) this.review(assignmentKeys.parts(key)[1] ?? '');
    }
  }

  async #catchUp(): Promise<void> {
    this.#reading = true;
    // Lets the rest of this commit's changes join the first read.
    await Promise.resolve();
    while (this.#stale.size > 0 && !this.#closed) {
      const units = [...this.#stale];
      this.#stale.clear();
      for (const found of await this.#read(units)) if (!this.#closed) this.#tell(found);
    }
    this.#reading = false;
  }

  #tell({ unit, assignment, admitted, stopping }: Finding): void {
    const sent = this.#sent.get(unit);
    // A move waits for this machine's word, so it hears of the stop even if it never heard of the unit.
    const untold = stopping === this.#dismissed.get(unit) ? undefined : stopping;
    const over = sent && sent.token !== assignment?.token ? (stopping ?? sent.token) : untold;
    if (over !== undefined) {
      this.#sent.delete(unit);
      this.#dismissed.set(unit, over);
      this.listener.onUnassigned({ unit, token: over });
    }
    if (!this.#tracked.has(unit)) this.#dismissed.delete(unit);
    // New rules reach the agent only once the scheduler has found that they hold here.
    if (!assignment || !admitted) return;
    const { token, revision, finished } = assignment;
    if (sent?.token === token && sent.revision === revision && sent.finished === finished) return;
    this.#remember(assignment);
    this.listener.onAssigned(assignment);
  }

  #remember({ unit, token, revision, finished }: Assignment): void {
    this.#sent.set(unit, { token, revision, finished });
  }

  async #read(units: string[]): Promise<Finding[]> {
    const { machineId } = this;
    for (const unit of units) {
      this.#tracked.add(unit);
      this.feed.track(unit, this);
    }
    const read = await readEach(this.feed.context.store, units, (unit) => ({
      placed: { key: assignmentKeys.key(machineId, unit) },
      stored: { key: unitKeys.key(unit) },
      ranOnce: { key: finishedKey(unit) },
      ranHere: { key: finishedKey(unit, machineId) },
    }));
    return read.map(([name, { placed, stored, ranOnce, ranHere }]) => {
      const placement = placed[0] && decodePlacement(name, machineId, placed[0]);
      const unit = stored[0] && decodeUnit(stored[0]);
      if (!placement && this.#tracked.delete(name)) this.feed.untrack(name, this);
      if (placement?.phase !== 'assigned' || !unit || unit.desiredState === 'inactive') {
        return { unit: name, stopping: placement?.phase === 'stopping' ? placement.token : undefined };
      }
      const { options, hash, desiredState, revision } = unit;
      const finished = ranOnce.length + ranHere.length > 0;
      const assignment = {
        unit: name,
        options,
        hash,
        desiredState,
        token: placement.token,
        finished,
        revision,
      };
      return {
        unit: name,
        assignment,
        admitted: covers(placement, applicantOf(planningView(unit), finished)),
      };
    });
  }
}
