import { setTimeout as sleep } from 'node:timers/promises';
import type { ChangeLog } from '../engine/log.js';
import type { EmbeddedOptions } from '../engine/state.js';
import type { Logger } from '../logger.js';
import { explain, SetupError, tooSlow } from './errors.js';
import type { Head, Message } from './format.js';
import { findPrimary } from './locate.js';
import type { CallQueue } from './queue.js';
import { Replica } from './replica.js';
import type { Schema } from './schema.js';
import { FIRST_PAGE_BYTES, LogTable, type Turn, type View } from './table.js';
import type { Target } from './url.js';
import { WAS_AWAY, Witness } from './witness.js';

/** How long a gateway that has the lock may be silent. So this is the most that its freezing costs the others. */
const PATIENCE_MS = 500;
/** A step that lost the lock because it computed for long gets up to this much more with each further try. */
const EXTRA_PATIENCE_MS = 1500;
/**
 * A gateway that is further behind than this lets go of the lock while it catches up. It is several of the largest usual
 * steps, since a busy gateway adds another whenever it gets the lock.
 */
const NEAR_BYTES = 16 * 1024 * 1024;
/** If it is still behind after so many rounds the step fails, since keeping the lock would hold up every gateway. */
const MAX_ROUNDS = 10;
/** Changes pile up for watchers from a replica's last commit on. Past this much, a new replica is loaded instead. */
const FAR_BYTES = 64 * 1024 * 1024;
/** With each failure in a row, the search for a primary waits this much longer for a slow host to turn out newer. */
const GRACE_MS = 100;
/** A gateway that missed a failover waits this long for another, which may be able to show that nothing was lost. */
const AWAIT_SURVIVOR = { tries: 20, pauseMs: 100 };

export interface Settings extends EmbeddedOptions {
  targets: Target[];
  schema: Schema;
  timeoutMs: number;
  log?: Logger;
}

/**
 * Runs steps, one at a time. Each is one transaction, in two round trips: take the lock and replay what other gateways
 * have appended, then append what the waiting calls changed, and commit. Every step writes, even for a read, because only
 * a commit shows that this server is still the primary, and that what was read is replicated.
 */
export class Stepper {
  /** The changes that are known to be safe. Undefined until the first commit. */
  changes: ChangeLog | undefined;
  /** Whether the latest commit waited for a standby. */
  replicated: boolean | undefined;
  /** How many steps or polls in a row have failed. */
  failures = 0;
  /** When it last saw a step of another gateway, and when one that had a change or a message. */
  readonly othersSeenAt = { step: Number.NEGATIVE_INFINITY, news: Number.NEGATIVE_INFINITY };
  readonly #witness = new Witness();
  #table: LogTable | undefined;
  #replica: Replica | undefined;
  #extraPatienceMs = 0;
  #trimming: Promise<void> | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly queue: CallQueue,
  ) {}

  /** For a call that is running: sends the message with its step. */
  send(message: Message): void {
    this.#replica?.outbox.push(message);
  }

  /** Runs waiting calls, but leaves it to the caller to answer them. Gives the messages that have arrived. */
  async step(tries = AWAIT_SURVIVOR.tries): Promise<Message[]> {
    const table = this.#table ?? (await this.#connect());
    const [turn, replica] = await this.#lock(table);
    const { state, head: before } = replica;
    const loss = this.#witness.lossBefore(turn, table.primary);
    if (loss?.finding === WAS_AWAY && tries > 0) {
      await table.rollBack();
      await sleep(AWAIT_SURVIVOR.pauseMs);
      return this.step(tries - 1);
    }

    const began = performance.now();
    replica.begin(this.settings.now?.() ?? turn.wallMs);
    // Before the sweep, which must not end a lease whose renewal was lost.
    if (loss) state.beginEpoch(loss.past);
    state.step();
    this.queue.run(state, turn.readAt);
    const neededMs = Math.round(2 * (performance.now() - began));
    this.#extraPatienceMs = Math.min(neededMs, this.#extraPatienceMs + EXTRA_PATIENCE_MS);
    const messages = await replica.commit(table, turn);

    const head = replica.head as Head;
    this.#witness.committed(head);
    this.failures = this.#extraPatienceMs = 0;
    if (this.changes !== state.log) this.changes?.onChange?.();
    this.changes = state.log;
    if (loss) this.settings.log?.warn(`PostgreSQL ${loss.finding}, so a new epoch begins`);
    if (head.replicated !== this.replicated) this.#reportReplication(head.replicated);
    if (before && head.copy !== before.copy) this.#trimming ??= this.#trim(table, head);
    return messages;
  }

  /** Whether a step would find something new. This takes no lock, and writes nothing. */
  async hasNews(): Promise<boolean> {
    if (!this.#table) return true;
    return this.#noteOthers(await this.#table.peek());
  }

  /** Call this when a step or a poll has failed. */
  recover(error: Error): void {
    this.failures++;
    this.disconnect();
    if (error instanceof SetupError || !this.#replica?.rollBack()) this.#replica = undefined;
  }

  disconnect(): void {
    this.#table?.primary.connection.close();
    this.#table = undefined;
  }

  async #connect(): Promise<LogTable> {
    const { targets, timeoutMs, schema } = this.settings;
    const known = this.#witness.seen?.server;
    const graceMs = known ? GRACE_MS * this.failures : timeoutMs;
    const primary = await findPrimary(targets, { timeoutMs, graceMs, known });
    this.#table = new LogTable(primary, schema);
    await schema.prepare(primary.connection);
    return this.#table;
  }

  /** Resolves once this gateway has the lock, and its replica has every step so far. */
  async #lock(table: LogTable): Promise<[Turn, Replica]> {
    const witness = this.#witness;
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const turn = await table.lock(witness.seen?.at ?? 0, PATIENCE_MS + this.#extraPatienceMs);
      this.#noteOthers(turn.latest);
      const behindBytes = this.#compare(turn);
      if (!turn.latest) {
        this.#replica = new Replica(this.settings, this.settings.now?.() ?? turn.wallMs);
        return [turn, this.#replica];
      }
      // The last try may have failed because catching up with the lock took too long.
      const nearBytes = this.failures > 0 && round === 0 ? FIRST_PAGE_BYTES : NEAR_BYTES;
      if (this.#replica && behindBytes <= nearBytes) {
        await this.#catchUp(table, turn);
        return [turn, this.#replica];
      }
      await table.rollBack();
      const view = await table.snapshot(witness.seen?.at ?? 0);
      this.#compare(view);
      await this.#catchUp(table, view);
      await table.rollBack();
    }
    throw tooSlow();
  }

  /** Gives how far the replica is behind the view, and drops it if it cannot catch up. */
  #compare(view: View): number {
    const end = view.latest?.at ?? 0;
    const behindBytes = end - (this.#witness.seen?.at ?? 0);
    const isTooFar = end - (this.#replica?.committedAt ?? end) > FAR_BYTES;
    if (!this.#witness.isContinuedBy(view) || isTooFar) this.#replica = undefined;
    return behindBytes;
  }

  async #catchUp(table: LogTable, view: View): Promise<void> {
    try {
      if (this.#replica) await this.#replica.catchUp(view);
      else if (view.latest) this.#replica = await Replica.load(table, view, view.latest, this.settings);
    } finally {
      if (this.#replica) this.#witness.seen = this.#replica.head;
    }
  }

  #noteOthers(latest: Head | undefined): boolean {
    const seenAt = this.#witness.seen?.at;
    if (!latest || seenAt === undefined || latest.at < seenAt) return true;
    if (latest.at > seenAt) this.othersSeenAt.step = performance.now();
    if (latest.newsAt > seenAt) this.othersSeenAt.news = performance.now();
    return latest.newsAt > seenAt;
  }

  #reportReplication(replicated: boolean): void {
    const { log } = this.settings;
    this.replicated = replicated;
    if (replicated) log?.info('PostgreSQL replicates each commit to a synchronous standby');
    else log?.warn('PostgreSQL shows no synchronous standby, so a failover may lose acknowledged writes');
  }

  /** If this fails, the trim after the next copy makes up for it. */
  async #trim(table: LogTable, head: Head): Promise<void> {
    await table
      .trim(head)
      .catch((error) => this.settings.log?.warn(`cannot trim the log in PostgreSQL: ${explain(error)}`));
    this.#trimming = undefined;
  }
}
