import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import type { Change, Revision } from '../../store/contract.js';
import { HistoryLost } from '../../store/errors.js';
import type { Context } from '../context.js';
import type { Subscription } from '../events/subscription.js';
import { addressOf } from '../keyspace.js';
import { readHeader } from '../transactions.js';
import { Agenda } from './agenda.js';
import type { Cluster } from './cluster.js';
import { absorb, MIRRORED_PREFIXES, readEverything } from './view.js';

/** Changes held for the scheduler. Beyond this, they wait in the log. */
const MAX_BACKLOG = 50_000;
const CHANGES_PER_TURN = 1000;
/** Commits that concern nothing here wake nobody, so a wait for a revision also looks this often. */
const LOOK_EVERY_MS = 10;

/** Changes from the log, held until the scheduler is between plans. */
class Backlog {
  readonly subscription: Subscription;
  #changes: Change[] = [];
  #failure: { error: unknown } | undefined;
  #wake: (() => void) | undefined;
  #resume: (() => void) | undefined;

  constructor({ feed }: Context, after: Revision, signal: AbortSignal) {
    const fail = (error: unknown) => {
      this.#failure ??= { error };
      this.#wake?.();
    };
    this.subscription = feed.watch(after, {
      prefixes: MIRRORED_PREFIXES,
      fresh: true,
      onChanges: (notices) => {
        for (const { change } of notices) this.#changes.push(change);
        this.#wake?.();
        if (this.#changes.length < MAX_BACKLOG) return undefined;
        return new Promise((resume) => {
          this.#resume = resume;
        });
      },
      onReset: (head, floor) => fail(new HistoryLost(floor, head)),
      onError: fail,
    });
    if (signal.aborted) fail(signal.reason);
    signal.addEventListener('abort', () => fail(signal.reason), { once: true });
  }

  get hasNews(): boolean {
    return this.#changes.length > 0 || this.#failure !== undefined;
  }

  /** Everything up to `revision` that has not been taken yet. */
  take(): { changes: Change[]; revision: Revision } {
    if (this.#failure) throw this.#failure.error;
    const changes = this.#changes;
    this.#changes = [];
    this.#resume?.();
    return { changes, revision: this.subscription.cursor };
  }

  async arrival(withinMs?: number): Promise<void> {
    if (this.hasNews) return;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((wake) => {
      this.#wake = wake;
      if (withinMs !== undefined) timer = setTimeout(wake, withinMs);
    });
    clearTimeout(timer);
  }
}

/**
 * The cluster as of a revision, and what there is to do about it. It moves only when asked to, so a plan
 * and its commit see one state. Its calls reject once history is lost or the signal aborts.
 */
export class Mirror {
  readonly agenda: Agenda;

  private constructor(
    readonly cluster: Cluster,
    private readonly backlog: Backlog,
  ) {
    this.agenda = new Agenda(cluster);
  }

  /** Loads everything, with all of it on the agenda. Call `close` afterwards. */
  static async load(context: Context, signal: AbortSignal): Promise<Mirror> {
    const backlog = new Backlog(context, (await readHeader(context.store)).revision, signal);
    try {
      const { cluster, readUntil } = await readEverything(context.store, signal);
      const mirror = new Mirror(cluster, backlog);
      const { agenda } = mirror;
      await inTurns(cluster.hosts.keys(), (machineId) => agenda.note({ kind: 'machine', machineId }));
      await inTurns(cluster.units.keys(), (unit) => agenda.note({ kind: 'unit', unit }));
      await mirror.catchUp(readUntil);
      return mirror;
    } catch (error) {
      backlog.subscription.close();
      throw error;
    }
  }

  /** Takes in what has arrived, and waits for more until it has reached `revision`. */
  async catchUp(revision: Revision): Promise<void> {
    for (;;) {
      const taken = this.backlog.take();
      await inTurns(taken.changes, (change) => {
        const touched = absorb(
          this.cluster,
          addressOf(change),
          change.type === 'put' ? change.entry : undefined,
        );
        if (touched) this.agenda.note(touched);
      });
      this.cluster.revision = taken.revision;
      if (taken.revision >= revision) return;
      await this.backlog.arrival(LOOK_EVERY_MS);
    }
  }

  /** Whether no change up to `revision` is still to come. */
  isLevelWith(revision: Revision): boolean {
    return !this.backlog.hasNews && this.backlog.subscription.cursor >= revision;
  }

  /** Resolves when there is a change to take in, or after a time. */
  changed(withinMs?: number): Promise<void> {
    return this.backlog.arrival(withinMs);
  }

  close(): void {
    this.backlog.subscription.close();
  }
}

async function inTurns<T>(items: Iterable<T>, visit: (item: T) => void): Promise<void> {
  let count = 0;
  for (const item of items) {
    visit(item);
    if (++count % CHANGES_PER_TURN === 0) await yieldToEventLoop();
  }
}
