import type { Change, Commit, LeaseId } from '../contract.js';
import { Batch } from '../engine/journal.js';
import { type EmbeddedOptions, State } from '../engine/state.js';
import { continueCopy, FIRST_COPY, replayPart } from './copy.js';
import { damaged, SetupError } from './errors.js';
import {
  type CopyCursor,
  endOf,
  type Head,
  type Line,
  LineReader,
  type Message,
  type Position,
} from './format.js';
import type { LogTable, Row, Turn, View } from './table.js';

/** Roughly what a renewal adds to the log. */
const RENEWAL_BYTES = 25;

/**
 * This gateway's copy of the data. It replays the steps of other gateways, and runs its own.
 *
 * What it reads may not have reached a standby. Only a later commit proves that, so changes are kept from `state.log`,
 * which watchers read, until this gateway has committed a step after them.
 */
export class Replica {
  readonly state: State;
  /** The last step that the state includes. */
  head: Head | undefined;
  /** Where its own latest step is, once it has made one. */
  committedAt: Position | undefined;
  /** Messages to send with the present step. */
  outbox: Message[] = [];
  #wallMs: number;
  #copying: CopyCursor | undefined;
  /** Undefined before the first commit. Nobody reads `state.log` until then, so nothing need be kept from it. */
  #unconfirmed: { commits: Commit[]; messages: Message[] } | undefined;

  constructor(options: EmbeddedOptions, wallMs: number) {
    this.#wallMs = wallMs;
    this.state = new State({ ...options, now: () => this.#wallMs });
  }

  /** Builds the state from the latest complete copy, and the history for watchers from the changes before it. */
  static async load(table: LogTable, view: View, latest: Head, options: EmbeddedOptions): Promise<Replica> {
    const replica = new Replica(options, latest.wallMs);
    const { state } = replica;
    state.log.beginEpoch(latest.epoch, latest.floor);
    const [reader, changes] = [new LineReader(), [] as Change[]];
    for await (const rows of table.history(latest.copy.start, latest.floor)) {
      const lines = rows.flatMap(({ body }) => reader.read(body));
      replica.#publish(latest, toCommits(lines, changes));
    }
    await replica.#replayFrom(latest.copy.start, [], view, () => {
      if (state.roomBytes < -state.spareBytes)
        throw new SetupError("the data does not fit in this gateway's memory; raise --max-memory");
    });
    if (state.log.head !== latest.revision) throw damaged('some changes are missing');
    return replica;
  }

  /** Replays the steps up to the end of a view whose first row is `head`. */
  catchUp(view: View): Promise<void> {
    return this.#replayFrom(endOf(this.head), view.rows.slice(1), view);
  }

  /** Begins a step of this gateway's own, at the database's time. */
  begin(wallMs: number): void {
    this.#wallMs = wallMs;
    this.outbox = [];
    this.state.draft = new Batch();
    this.state.leases.advanceClock();
  }

  /** Appends the step to the log. Then shows watchers every change so far, and gives the messages that came with them. */
  async commit(table: LogTable, { xid, replicated }: Turn): Promise<Message[]> {
    const { state, head: before, outbox } = this;
    const { commits, leases, bytes } = state.draft as Batch;
    const { server } = table.primary;
    const at = endOf(before);
    const stepBytes = bytes + leases.size * RENEWAL_BYTES;
    const { part, copy } = continueCopy(state, {
      copy: before?.copy ?? FIRST_COPY,
      cursor: this.#copying,
      at,
      stepBytes,
    });
    const others = [...deadlineLines(state, leases), ...outbox, ...(part ? [part] : [])];
    const hasNews = commits.length > 0 || outbox.length > 0 || state.epoch !== before?.epoch;
    const summary: Omit<Head, 'at'> = {
      type: 'head',
      ...state.header,
      floor: Math.max(state.log.floor, state.epoch, before?.floor ?? 0),
      keyCount: state.keyCount,
      leaseCount: state.leases.size,
      wallMs: this.#wallMs,
      nowMs: state.leases.nowMs,
      epochStartMs: state.leases.epochStartMs,
      lossAtMs: state.lossAtMs,
      newsAt: hasNews ? at : before.newsAt,
      copy,
      server,
      serverAt: before?.server.started === server.started ? before.serverAt : at,
      xid,
      replicated,
    };
    this.head = await table.append(at, { changes: changeLines(commits), others }, summary);

    this.committedAt = this.head.at;
    state.draft = undefined;
    this.#copying = part?.next;
    const earlier = this.#unconfirmed ?? { commits: [], messages: [] };
    this.#unconfirmed = { commits: [], messages: [] };
    this.#publish(this.head, earlier.commits.concat(commits));
    return earlier.messages.concat(outbox);
  }

  /**
   * Undoes a step that was not confirmed. If it was committed all the same, it is replayed later like any other. False
   * if the step began an epoch, which moves every deadline: the replica must then be loaded again.
   */
  rollBack(): boolean {
    const { state, head } = this;
    if (!state.draft) return true;
    if (state.epoch !== head?.epoch) return false;
    state.undo([state.draft]);
    this.#adopt(head);
    return true;
  }

  async #replayFrom(start: Position, first: Row[], view: View, afterPage?: () => void): Promise<void> {
    const reader = new LineReader();
    const step: Line[] = [];
    const end = endOf(view.latest);
    for (let at = start, rows = first; at < end; rows = []) {
      if (rows.length === 0) rows = await view.page(at);
      if (rows.length === 0) throw damaged('part of the log is missing');
      for (const row of rows) {
        if (row.at !== at) throw damaged('part of the log is missing');
        at += row.body.length;
        for (const line of reader.read(row.body)) {
          // Only whole steps are replayed, so a lost connection never leaves the state between two.
          if (line.type === 'head') this.#replayStep(step.splice(0), line);
          else step.push(line);
        }
      }
      afterPage?.();
    }
    if (this.state.keyCount !== this.head?.keyCount || this.state.leases.size !== this.head.leaseCount)
      throw damaged('some keys or leases are missing');
  }

  #replayStep(lines: Line[], head: Head): void {
    const { state } = this;
    this.#adopt(head);
    const commits = toCommits(lines, []);
    for (const commit of commits) {
      for (const change of commit.changes) state.replay(change);
      this.#unconfirmed?.commits.push(commit);
    }
    if (!this.#unconfirmed) this.#publish(head, commits);
    for (const line of lines) {
      if (line.type === 'message') this.#unconfirmed?.messages.push(line);
      else if (line.type === 'copy') {
        replayPart(state, line);
        this.#copying = line.next;
      } else if (line.type === 'deadline') {
        for (const id of line.leases) {
          const lease = state.leases.get(id);
          if (lease) lease.deadlineMs = line.deadlineMs;
        }
      }
    }
  }

  #adopt(head: Head): void {
    const { revision, epoch, lossAtMs, nowMs, epochStartMs, wallMs } = head;
    this.head = head;
    Object.assign(this.state, { revision, epoch, lossAtMs });
    Object.assign(this.state.leases, { nowMs, epochStartMs, lastStepMs: wallMs });
  }

  #publish({ epoch }: Head, commits: Commit[]): void {
    const { log } = this.state;
    if (epoch > log.epoch) log.beginEpoch(epoch);
    for (const commit of commits) if (commit.revision === log.head + 1) log.append(commit);
  }
}

function* changeLines(commits: Commit[]): Generator<Line> {
  for (const { revision, timeMs, changes } of commits) {
    yield* changes;
    yield { type: 'commit', revision, timeMs };
  }
}

/** The commits that end among these lines. `changes` carries those of an unfinished one from call to call. */
function toCommits(lines: Line[], changes: Change[]): Commit[] {
  const commits: Commit[] = [];
  for (const line of lines) {
    if (line.type === 'commit')
      commits.push({ revision: line.revision, timeMs: line.timeMs, changes: changes.splice(0) });
    else if (isChange(line)) changes.push(line);
  }
  return commits;
}

const isChange = (line: Line): line is Change =>
  ['put', 'delete', 'granted', 'changed', 'ended'].includes(line.type);

/** Leases with one TTL that are renewed in one step share a deadline, and so a line. */
function deadlineLines({ leases }: State, ids: Set<LeaseId>): Iterable<Line> {
  const lines = new Map<number, Extract<Line, { type: 'deadline' }>>();
  for (const id of ids) {
    const deadlineMs = leases.get(id)?.deadlineMs;
    if (deadlineMs === undefined) continue;
    const line = lines.get(deadlineMs);
    if (line) line.leases.push(id);
    else lines.set(deadlineMs, { type: 'deadline', deadlineMs, leases: [id] });
  }
  return lines.values();
}
