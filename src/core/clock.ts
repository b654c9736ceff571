import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Status } from '../store/contract.js';
import type { Context } from './context.js';
import { hasCode } from './errors.js';
import { spaces } from './keyspace.js';
import { GATEWAY_IDS_FROM } from './leases/ids.js';
import { TIME_UP, waiting } from './waiting.js';

/** Half the most that a step may add, so the lease clock keeps up with real time despite jitter. */
const STEP_EVERY_MS = 50;
/** The longest rest, and how often a running clock asks whether it may take one. */
const REST_MS = 1000;

/** Steps the store, which advances the lease clock and sweeps: regularly, and at the next deadline. */
export class Clock {
  /** From the latest step that succeeded. */
  status: Status | undefined;

  constructor(
    private readonly context: Context,
    private readonly quarantineMs: number,
  ) {}

  async run(stop: AbortSignal): Promise<void> {
    let mayRestAt = performance.now() + REST_MS;
    while (!stop.aborted) {
      const waitMs = Math.min(await this.#step(), STEP_EVERY_MS);
      if (performance.now() >= mayRestAt) {
        await this.#rest(stop);
        mayRestAt = performance.now() + REST_MS;
      } else await (waitMs > 0 ? sleep(Math.ceil(waitMs)) : nextTurn());
    }
  }

  /** Returns once the time matters to anyone: there is a lease besides the gateways' own, or a quarantine. */
  async #rest(stop: AbortSignal): Promise<void> {
    const { store, feed } = this.context;
    while (!stop.aborted && (this.status?.sinceLossMs ?? Number.POSITIVE_INFINITY) >= this.quarantineMs) {
      try {
        const { leases, revision } = await store.listLeases({
          after: '',
          before: GATEWAY_IDS_FROM,
          limit: 1,
        });
        if (leases.length > 0) return;
        await waiting([stop], REST_MS, (signal) => feed.changed(revision, [spaces.leases.prefix], signal));
      } catch (error) {
        // Any fault of the store's shows in the next step.
        if (error !== TIME_UP) return;
      }
      await this.#step();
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
