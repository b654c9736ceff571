import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { type Deferred, deferred } from '../../deferred.js';
import type { Bytes } from '../bytes.js';
import type { Commit, LeaseId, Messages, Renewal, Revision, Status, Store } from '../contract.js';
import { EngineCalls, type Run, renewAll, statusOf, UNFINISHED } from '../engine/calls.js';
import type { ChangeLog } from '../engine/log.js';
import { storeClosed } from '../errors.js';
import { explain, isSetupError, UnconfirmedCommit } from './errors.js';
import { CallQueue } from './queue.js';
import { type Settings, Stepper } from './stepper.js';

const RETRY_MS = 100;
/** A step costs as much as dozens of calls, so it is put off for as long as each turn brings more, up to this. */
const GATHER_MS = 10;
/**
 * Between steps a gateway polls for other gateways' changes, since LISTEN does not work through a pooler. It polls fastest
 * just after such a change, and slowest when no other gateway has stepped in the last RECENT_MS.
 */
const POLL_MS = { busy: 2, recent: 10, quiet: 20, alone: 500 };
const RECENT_MS = 3000;

/** The store contract over a log in PostgreSQL that any number of gateways share. */
export class PostgresStore extends EngineCalls implements Store {
  readonly kind = 'postgres';
  readonly #listeners = new Map<string, (message: Bytes) => void>();
  readonly #queue: CallQueue;
  readonly #stepper: Stepper;
  #running: Promise<void> | undefined;
  /** Ends the pause between two steps. */
  #wake: Deferred<boolean> | undefined;
  #isClosed = false;
  /** The fault that was logged last, until a step succeeds. */
  #fault: string | undefined;

  readonly messages: Messages = {
    send: (channel, message) =>
      this.call(false, ({ draft }) => {
        if (draft) draft.bytes += message.length;
        this.#stepper.send({ type: 'message', channel, message });
      }),
    listen: async (channel, onMessage) => {
      this.#listeners.set(channel, onMessage);
      if (!this.#stepper.changes) await this.step();
    },
  };

  constructor(private readonly settings: Settings) {
    super();
    this.#queue = new CallQueue(2 * settings.timeoutMs);
    this.#stepper = new Stepper(settings, this.#queue);
  }

  /** Makes the first step, which loads the data. Rejects only for a fault that waiting will not mend. */
  async start(): Promise<void> {
    await this.#stepper.step().catch(async (error: Error) => {
      if (!isSetupError(error)) return this.#failed(error);
      await this.close();
      throw new Error(`cannot use PostgreSQL: ${explain(error)}`);
    });
    this.#running = this.#run();
  }

  async step(): Promise<Status> {
    const status = await this.call(true, statusOf);
    const { changes, replicated } = this.#stepper;
    // The floor moves when the step's changes enter the log, which is after the call ran.
    return { ...status, floor: Math.min((changes as ChangeLog).floor, status.revision), replicated };
  }

  renew(ids: readonly LeaseId[]): Promise<Renewal> {
    return this.call(true, (state) => {
      const ttlsMs = renewAll(state, ids);
      return ttlsMs === UNFINISHED ? ttlsMs : { ttlsMs, ...state.header };
    });
  }

  async follow(after: Revision): Promise<Commit[]> {
    const { changes, failures } = this.#stepper;
    // Only a step can tell that the database is back, or that the cursor really is from the future.
    if (!changes || failures > 0 || after > changes.head || this.#isClosed) return this.changes(after);
    await changes.changeAfter(after);
    if (this.#isClosed) throw storeClosed();
    return (this.#stepper.changes as ChangeLog).page(after);
  }

  /** Calls that were already made still run. */
  async close(): Promise<void> {
    this.#isClosed = true;
    this.#wake?.resolve(false);
    this.#stepper.changes?.onChange?.();
    await this.#running;
    this.#queue.close();
    this.#stepper.disconnect();
  }

  protected async call<T>(essential: boolean | undefined, run: Run<T>, untimed?: boolean): Promise<T> {
    if (this.#isClosed) throw storeClosed();
    this.#wake?.resolve(false);
    return this.#queue.add(essential, run, untimed);
  }

  async #run(): Promise<void> {
    while (!(this.#isClosed && this.#queue.size === 0)) {
      try {
        const isPollDue = this.#queue.size === 0 && (await this.#pause(this.#pollMs()));
        if (!isPollDue) await this.#gather();
        if (isPollDue ? await this.#stepper.hasNews() : this.#queue.size > 0) await this.#step();
      } catch (error) {
        this.#failed(error as Error);
        if (this.#stepper.failures > 1) await sleep(RETRY_MS);
      }
    }
  }

  /** Before the lock is taken, lets the last step's answers go out, and reads the requests that have arrived meanwhile. */
  async #gather(): Promise<void> {
    const stopAt = performance.now() + GATHER_MS;
    await nextTurn();
    for (let size = -1; size < this.#queue.size && performance.now() < stopAt; await nextTurn())
      size = this.#queue.size;
  }

  async #step(): Promise<void> {
    const messages = await this.#stepper.step();
    this.#queue.answer();
    if (this.#fault) this.settings.log?.info('PostgreSQL takes commits again');
    this.#fault = undefined;
    for (const { channel, message } of messages) this.#listeners.get(channel)?.(message);
  }

  #pollMs(): number {
    const { step, news } = this.#stepper.othersSeenAt;
    const now = performance.now();
    const sharedMs = Math.min(
      POLL_MS.busy + (now - news) / 4,
      now - news > RECENT_MS ? POLL_MS.quiet : POLL_MS.recent,
    );
    return now - step > RECENT_MS ? POLL_MS.alone : sharedMs;
  }

  /** Waits for a call. True if none came in time. */
  async #pause(pauseMs: number): Promise<boolean> {
    this.#wake = deferred();
    const timer = setTimeout(this.#wake.resolve, pauseMs, true);
    const timedOut = await this.#wake.promise;
    clearTimeout(timer);
    this.#wake = undefined;
    return timedOut;
  }

  #failed(error: Error): void {
    const mayHaveCommitted = error instanceof UnconfirmedCommit;
    const message = `PostgreSQL ${mayHaveCommitted ? 'did not confirm a commit' : 'is unavailable'}: ${explain(error)}`;
    this.#stepper.recover(error);
    this.#queue.fail(message, mayHaveCommitted);
    if (message !== this.#fault) this.settings.log?.warn(message);
    this.#fault = message;
  }
}
