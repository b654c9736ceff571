import type { Logger } from 'pino';
import { hasCode } from '../client/errors.js';
import type { Api } from '../client/index.js';
import { Term } from '../client/term.js';
import { backoffMs, now, pause } from '../client/time.js';
import type { Guard } from './guard/index.js';

/** Exclusive units are stopped after 0.7 of the TTL, so this leaves time for a renewal to hang, and another to work. */
const RENEWALS_PER_TTL = 4;
const REVOKE_TIMEOUT_MS = 2000;

export interface LeaseSetting {
  api: Api;
  guard: Guard;
  log: Logger;
  ttlMs: number;
  /** The lease is lost, or it is back after a gap in which events may have been missed. */
  onUpset(): void;
}

/**
 * The lease under a machine. The client's own lease gives up once its time has run out; this one asks until the
 * store says that it is gone. Leases do not age while the store is down, so an outage costs no unit its place.
 */
export class MachineLease {
  readonly #ended = new AbortController();
  #term: Term;
  /** The store's epoch when the units here last agreed with it. */
  #confirmedEpoch: number | undefined;

  private constructor(
    readonly id: string,
    term: Term,
    private readonly setting: LeaseSetting,
  ) {
    this.#term = term;
    this.confirm();
    void this.#keepAlive();
  }

  static async grant(setting: LeaseSetting, holder: string, signal: AbortSignal): Promise<MachineLease> {
    const { api, ttlMs } = setting;
    const sentAt = now();
    const { data } = await api.POST('/v1/leases', { body: { ttlMs, holder }, signal });
    return new MachineLease(data.id, new Term(sentAt, ttlMs, data.epoch, data.revision), setting);
  }

  get isGone(): boolean {
    return this.#ended.signal.aborted;
  }

  /** A store in a new epoch may have the lease without its placements. Then renewals give exclusive units no time. */
  get isInDoubt(): boolean {
    return this.#term.epoch !== this.#confirmedEpoch;
  }

  /** The units here agree with the store, so the exclusive ones may run for as long as the lease is renewed. */
  confirm(): void {
    this.#confirmedEpoch = this.#term.epoch;
    if (!this.isGone) this.setting.guard.holdFor(this.#term);
  }

  /** For a caller whom the gateway has told that the lease is gone. */
  lose(): void {
    if (this.isGone) return;
    this.#ended.abort();
    this.setting.guard.expire();
    this.setting.log.warn("the machine's lease has ended, so its units may be placed elsewhere");
    this.setting.onUpset();
  }

  async revoke(): Promise<void> {
    if (this.isGone) return;
    this.#ended.abort();
    await this.setting.api.DELETE('/v1/leases/{id}', {
      params: { path: { id: this.id } },
      timeoutMs: REVOKE_TIMEOUT_MS,
    });
  }

  get #intervalMs(): number {
    return Math.min(this.setting.ttlMs, this.#term.ttlMs) / RENEWALS_PER_TTL;
  }

  async #keepAlive(): Promise<void> {
    const { api, guard, log, onUpset } = this.setting;
    const { signal } = this.#ended;
    const params = { path: { id: this.id } };
    for (let failures = 0; ; ) {
      const timeoutMs = this.#intervalMs;
      const retryMs = backoffMs(failures, { firstMs: 10, maxMs: Math.min(timeoutMs / 2, 1000) });
      await pause(failures > 0 ? retryMs : this.#term.sentAt + timeoutMs - now(), signal);
      const sentAt = now();
      try {
        const { data } = await api.POST('/v1/leases/{id}/keepalive', { params, signal, timeoutMs });
        if (signal.aborted) return;
        const isNewEpoch = data.epoch !== this.#term.epoch;
        this.#term = new Term(sentAt, data.ttlMs, data.epoch, data.revision);
        if (!this.isInDoubt) guard.holdFor(this.#term);
        if (failures > 0) log.info('the lease is being renewed again');
        if (isNewEpoch) log.warn('the store has begun a new epoch, so it may have lost history');
        if (failures > 0 || isNewEpoch) onUpset();
        failures = 0;
      } catch (error) {
        if (signal.aborted || hasCode(error, 'lease_not_found')) return this.lose();
        if (failures++ === 0) log.warn(`cannot renew the lease: ${(error as Error).message}`);
      }
    }
  }
}
