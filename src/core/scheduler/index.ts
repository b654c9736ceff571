import { setTimeout as sleep, setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Revision } from '../../store/contract.js';
import type { Context } from '../context.js';
import { hasCode } from '../errors.js';
import type { Election, Term } from '../locks/election.js';
import { RACED } from '../transactions.js';
import { commit } from './commit.js';
import { Mirror } from './mirror.js';
import type { Action } from './model.js';
import { plan } from './planner.js';

/** Placement changes in one transaction: it holds the store for some milliseconds, and renewals wait behind it. */
const MAX_BATCH_STEPS = 200;
/** From this size, guarding each unit by itself costs more than the odd lost race. */
const MIN_BULK_ACTIONS = 50;
const STORE_RETRY_MS = 100;
/** How long a machine whose lease was full is passed over. */
const FULL_LEASE_RETRY_MS = 5000;

export class Scheduler {
  #shift: Shift | undefined;

  constructor(
    private readonly context: Context,
    private readonly election: Election,
  ) {}

  /** Wanted units that no machine can take; 0 unless this gateway is the one that schedules. */
  get pending(): number {
    return this.#shift?.mirror.agenda.pendingCount ?? 0;
  }

  /** Whether this gateway is the one that schedules. */
  get leading(): boolean {
    return this.#shift !== undefined;
  }

  /** Whether this gateway schedules, has seen `revision`, and has nothing left to do about it. */
  isSettledAt(revision: Revision): boolean {
    return this.#shift?.isSettledAt(revision) ?? false;
  }

  /** Schedules whenever this gateway is elected, until `context.stopping` aborts. */
  run(): Promise<void> {
    return this.election.campaign('scheduler', async (term) => {
      const mirror = await Mirror.load(this.context, term.signal);
      this.context.log.info({ token: term.token }, 'this gateway now schedules units');
      this.#shift = new Shift(this.context, term, mirror);
      try {
        await this.#shift.work();
      } finally {
        this.#shift = undefined;
        mirror.close();
      }
    });
  }
}

/** One term of office: plan a batch, commit it, see it come back through the log, and go round again. */
class Shift {
  #steps = MAX_BATCH_STEPS;
  #idle = false;
  /** A commit has lost a race since there was last nothing to do. */
  #contended = false;
  /** By machine id, when to try its lease again. */
  readonly #fullLeases = new Map<string, number>();

  constructor(
    private readonly context: Context,
    private readonly term: Term,
    readonly mirror: Mirror,
  ) {}

  isSettledAt(revision: Revision): boolean {
    return this.#idle && this.mirror.isLevelWith(revision);
  }

  /** Returns when deposed. Lost history rejects, and the next term loads afresh. */
  async work(): Promise<void> {
    let seeFirst: Revision | undefined = 0;
    while (seeFirst !== undefined) {
      await this.mirror.catchUp(seeFirst);
      this.#retryFullLeases();
      seeFirst = await this.#batch().catch(async (error) => {
        // A commit that lands late is safe: it changes the versions that guard any second try.
        if (!hasCode(error, 'store_unavailable', 'outcome_unknown', 'store_full')) throw error;
        await sleep(STORE_RETRY_MS);
        return 0;
      });
      await yieldToEventLoop();
    }
  }

  /** Returns the revision that the mirror must reach before the next plan, or nothing once deposed. */
  async #batch(): Promise<Revision | undefined> {
    const { store } = this.context;
    const { cluster, agenda } = this.mirror;
    const jobs = agenda.next();
    if (jobs.length === 0) {
      this.#idle = true;
      this.#contended = false;
      await this.mirror.changed(this.#fullLeases.size > 0 ? FULL_LEASE_RETRY_MS : undefined);
      this.#idle = false;
      return 0;
    }

    const batch = plan(cluster, jobs, this.#steps);
    const revision = await this.#commit(batch.actions);
    if (revision !== RACED) {
      agenda.close(jobs, batch);
      this.#steps = Math.min(this.#steps * 2, MAX_BATCH_STEPS);
      return revision;
    }
    // A smaller batch has fewer guards, so a busy cluster cannot starve the scheduler.
    this.#steps = Math.ceil(this.#steps / 2);
    this.#contended = true;
    const now = await store.transact({ when: this.term.fence, ops: [] });
    return now.succeeded ? now.revision : undefined;
  }

  /** A batch that the store cannot hold counts as lost, so it shrinks until the machine at fault is found. */
  async #commit(actions: Action[]): Promise<Revision | typeof RACED> {
    const inBulk = !this.#contended && actions.length >= MIN_BULK_ACTIONS;
    try {
      return await commit(this.context.store, this.mirror.cluster, actions, {
        when: this.term.fence,
        inBulk,
      });
    } catch (error) {
      if (this.#steps > 1 && hasCode(error, 'lease_full', 'too_large')) return RACED;
      if (!hasCode(error, 'lease_full')) throw error;
      for (const { machineId, before } of actions) if (!before) this.#setFull(machineId, true);
      return RACED;
    }
  }

  #retryFullLeases(): void {
    for (const [machineId, at] of this.#fullLeases) {
      if (at > performance.now()) return;
      this.#setFull(machineId, false);
      this.mirror.agenda.note({ kind: 'machine', machineId });
    }
  }

  #setFull(machineId: string, full: boolean): void {
    if (full) this.#fullLeases.set(machineId, performance.now() + FULL_LEASE_RETRY_MS);
    else this.#fullLeases.delete(machineId);
    this.mirror.cluster.editHost(machineId, (host) => {
      host.leaseFull = full;
    });
  }
}
