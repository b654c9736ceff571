import type { Logger } from 'pino';
import { hasCode } from '../client/errors.js';
import type { Api } from '../client/index.js';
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
  #expiresAt = 0;

  private constructor(
    readonly id: string,
    private readonly setting: LeaseSetting,
  ) {}

  static async grant(setting: LeaseSetting, holder: string, signal: AbortSignal): Promise<MachineLease> {
    const { api, ttlMs } = setting;
    const sentAt = now();
    const { data } = await api.POST('/v1/leases', { body: { ttlMs, holder }, signal });
    const lease = new MachineLease(data.id, setting);
    lease.#holdUntil(sentAt + ttlMs);
    void lease.#keepAlive(sentAt);
    return lease;
  }

  get isGone(): boolean {
    return this.#ended.signal.aborted;
  }

  /** Allows exclusive units again, after the guard was told to kill them while the lease lived on. */
  restoreDeadline(): void {
    if (!this.isGone) this.#holdUntil(this.#expiresAt);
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

  #holdUntil(expiresAt: number): void {
    this.#expiresAt = expiresAt;
    this.setting.guard.holdUntil(expiresAt, this.setting.ttlMs);
  }

  async #keepAlive(grantedAt: number): Promise<void> {
    const { api, log, ttlMs, onUpset } = this.setting;
    const { signal } = this.#ended;
    const intervalMs = ttlMs / RENEWALS_PER_TTL;
    const call = { params: { path: { id: this.id } }, signal, timeoutMs: intervalMs };
    let epoch: number | undefined;
    let failures = 0;
    for (await pause(grantedAt + intervalMs - now(), signal); !signal.aborted; ) {
      const sentAt = now();
      try {
        const { data } = await api.POST('/v1/leases/{id}/keepalive', call);
        if (signal.aborted) return;
        this.#holdUntil(sentAt + data.ttlMs);
        if (failures > 0) log.info('the lease is being renewed again');
        if (failures > 0 || data.epoch !== (epoch ?? data.epoch)) onUpset();
        [epoch, failures] = [data.epoch, 0];
        await pause(sentAt + Math.min(intervalMs, data.ttlMs / RENEWALS_PER_TTL) - now(), signal);
      } catch (error) {
        if (signal.aborted || hasCode(error, 'lease_not_found')) return this.lose();
        if (failures === 0) log.warn(`cannot renew the lease: ${(error as Error).message}`);
        await pause(backoffMs(failures++, { firstMs: 20, maxMs: Math.min(intervalMs / 2, 1000) }), signal);
      }
    }
  }
}
