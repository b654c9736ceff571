import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Status } from '../store/contract.js';
import type { Context } from './context.js';
import { hasCode } from './errors.js';

/** Half the most that a step may add, so the lease clock keeps up with real time despite jitter. */
const STEP_EVERY_MS = 50;

/** Steps the store, which advances the lease clock and sweeps: regularly, and at the next deadline. */
export class Clock {
  /** From the latest step that succeeded. */
  status: Status | undefined;

  constructor(private readonly context: Context) {}

  async run(stop: AbortSignal): Promise<void> {
    while (!stop.aborted) {
      const waitMs = Math.min(await this.#step(), STEP_EVERY_MS);
      await (waitMs > 0 ? sleep(Math.ceil(waitMs)) : nextTurn());
    }
  }

  /** Returns the time until the next deadline. */
  async #step(): Promise<number> {
    const { store, log } = this.context;
    try {
      const status = await store.step();
      if (this.status && status.epoch !== this.status.epoch) {
        log.warn({ epoch: status.epoch }, 'the store began a new epoch: recent changes may have been lost');
      }
      this.status = status;
      return status.nextDueMs ?? STEP_EVERY_MS;
    } catch (error) {
      // The store logs its own outages, once each.
      if (!hasCode(error, 'store_unavailable')) log.error({ err: error }, 'stepping the lease clock failed');
      return STEP_EVERY_MS;
    }
  }
}
