import { checkWaiting, type Run, UNFINISHED } from '../engine/calls.js';
import type { State } from '../engine/state.js';
import { StoreError } from '../errors.js';

/** In one step, each lane starts no further call after this long, or this many. Their answers go out in one turn. */
const LANE_MS = 10;
const LANE_CALLS = 1000;
/** Nor once the step has this much to write, which bounds how long the next renewal waits. */
const STEP_BYTES = 1024 * 1024;
/** A second try hides a connection that had merely gone stale. */
const MAX_TRIES = 2;
const CHECK_EVERY_MS = 250;

interface Call {
  run: Run<unknown>;
  resolve(answer: unknown): void;
  reject(error: unknown): void;
  lane: Call[];
  untimed: boolean;
  queuedAt: number;
  tries: number;
}

interface Outcome {
  call: Call;
  result: { answer: unknown } | { refusal: unknown };
  wrote: boolean;
}

/** The calls that wait for a step, and the answers that wait for its commit. */
export class CallQueue {
  readonly #essential: Call[] = [];
  readonly #ordinary: Call[] = [];
  readonly #outcomes: Outcome[] = [];
  readonly #timer = setInterval(() => this.#expire(), CHECK_EVERY_MS).unref();
  #committedAt = 0;
  /** Whether the last step was full, and took ordinary calls. */
  #wasFull = false;

  constructor(private readonly maxWaitMs: number) {}

  get size(): number {
    return this.#essential.length + this.#ordinary.length;
  }

  add<T>(essential: boolean | undefined, run: Run<T>, untimed = false): Promise<T> {
    if (!essential) checkWaiting(this.#ordinary.length);
    const lane = essential ? this.#essential : this.#ordinary;
    return new Promise((resolve, reject) => {
      lane.push({ run, resolve, reject, lane, untimed, queuedAt: performance.now(), tries: 0 });
    });
  }

  /**
   * Runs waiting calls. A timed one must have been made before the step read the time: a renewal that came later would be
   * counted from before its holder sent it, and the lease could end early.
   */
  run(state: State, madeBy: number): void {
    this.#runLane(this.#essential, state, madeBy);
    // Renewals that have waited for one large step are not made to wait for a second.
    const isReserved = this.#wasFull && this.#outcomes.length > 0;
    if (!isReserved) this.#runLane(this.#ordinary, state, madeBy);
    this.#wasFull = !isReserved && isFull(state);
  }

  /** The step is committed. */
  answer(): void {
    this.#committedAt = performance.now();
    for (const { call, result } of this.#outcomes.splice(0)) {
      if ('refusal' in result) call.reject(result.refusal);
      else if (result.answer !== UNFINISHED) call.resolve(result.answer);
      else call.lane.push({ ...call, queuedAt: performance.now() });
    }
  }

  /** The step failed. A write that it may have committed is never run again. */
  fail(message: string, mayHaveCommitted: boolean): void {
    // Its calls go first, since the very next step is given more time if this one computed for too long.
    this.#wasFull = false;
    for (const { call, wrote } of this.#outcomes.splice(0).reverse()) {
      if (wrote && mayHaveCommitted) call.reject(new StoreError('outcome_unknown', message));
      else call.lane.unshift(call);
    }
    this.#refuse((call) => ++call.tries >= MAX_TRIES, message);
  }

  close(): void {
    clearInterval(this.#timer);
  }

  #runLane(lane: Call[], state: State, madeBy: number): void {
    const stopAt = performance.now() + LANE_MS;
    let taken = 0;
    for (const call of lane) {
      if (!call.untimed && call.queuedAt > madeBy) break;
      this.#outcomes.push(runOne(call, state));
      if (++taken >= LANE_CALLS || performance.now() >= stopAt || isFull(state)) break;
    }
    lane.splice(0, taken);
  }

  /** While steps commit, a long wait is only a backlog, and no sign of an outage. */
  #expire(): void {
    const oldest = performance.now() - this.maxWaitMs;
    if (this.#committedAt >= oldest) return;
    this.#refuse(({ queuedAt }) => queuedAt < oldest, `PostgreSQL took no commit for ${this.maxWaitMs} ms`);
  }

  #refuse(isDone: (call: Call) => boolean, message: string): void {
    let error: StoreError | undefined;
    for (const lane of [this.#essential, this.#ordinary]) {
      for (const call of lane.splice(0)) {
        if (isDone(call)) {
          error ??= new StoreError('store_unavailable', message);
          call.reject(error);
        } else lane.push(call);
      }
    }
  }
}

const isFull = ({ draft }: State) => (draft?.bytes ?? 0) >= STEP_BYTES;

function runOne(call: Call, state: State): Outcome {
  const [revision, bytes] = [state.revision, state.draft?.bytes];
  try {
    const answer = call.run(state);
    const wrote = state.revision !== revision || state.draft?.bytes !== bytes;
    return { call, result: { answer }, wrote: wrote && answer !== UNFINISHED };
  } catch (refusal) {
    return { call, result: { refusal }, wrote: false };
  }
}
