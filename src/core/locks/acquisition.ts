import type { Bytes } from '../../store/bytes.js';
import type { Change } from '../../store/contract.js';
import { leaseNotFound } from '../../store/errors.js';
import type { Context } from '../context.js';
import { hasCode, quote, Refusal } from '../errors.js';
import { leaseAddress } from '../keyspace.js';
import type { GatewayLease } from '../leases/gateway-lease.js';
import { readRange } from '../transactions.js';
import { TIME_UP, waiting } from '../waiting.js';
import { attempt, type Blocked, type Claim, MAX_WAITERS_PER_LOCK } from './attempt.js';
import type { Hold, LockLayout } from './layout.js';

/** One caller's try for a lock, from its first attempt until it holds the lock or has left the queue. */
export class Acquisition {
  #place: Bytes | undefined;
  #queuedOn: GatewayLease | undefined;

  constructor(
    private readonly context: Context,
    private readonly layout: LockLayout,
    private readonly claim: Claim,
  ) {}

  async withoutWaiting(): Promise<Hold> {
    const outcome = this.#judge(await attempt(this.context.store, this.layout, this.claim, {}));
    if ('token' in outcome) return outcome;
    await this.#checkLease();
    throw this.#refusal(outcome);
  }

  async inTurn(gatewayLease: () => Promise<GatewayLease>, signal: AbortSignal): Promise<Hold> {
    try {
      for (let leaseChecked = false; ; ) {
        const hadPlace = this.#place !== undefined;
        if (!hadPlace) this.#queuedOn = await gatewayLease();
        const attempted = await this.#attemptInQueue();
        if (!attempted) continue;
        const outcome = this.#judge(attempted);
        if ('token' in outcome) return outcome;
        if (!outcome.place && hadPlace) continue;
        if (!outcome.place)
          throw tooManyWaiters(`lock ${quote(this.claim.name)} has ${MAX_WAITERS_PER_LOCK} waiters`);
        if (!leaseChecked) await this.#checkLease();
        // After a reset, the lease's end may be among what was missed.
        leaseChecked = (await this.#nextChance(outcome, outcome.place, signal)) !== undefined;
      }
    } finally {
      await this.#leave();
    }
  }

  /** Undefined if the gateway's own lease turned out to be gone. */
  async #attemptInQueue(): Promise<Hold | Blocked | undefined> {
    const standing = { place: this.#place, joinOn: this.#queuedOn?.id };
    try {
      const outcome = await attempt(this.context.store, this.layout, this.claim, standing);
      this.#place = 'token' in outcome ? undefined : outcome.place;
      return outcome;
    } catch (error) {
      if (hasCode(error, 'outcome_unknown')) this.#abandonPlaces();
      if (
        hasCode(error, 'lease_full') &&
        standing.joinOn &&
        (error as Error).message.includes(standing.joinOn)
      ) {
        throw tooManyWaiters('this gateway has as many waiters as one lease can hold keys');
      }
      if (!hasCode(error, 'lease_not_found')) throw error;
      await this.#checkLease();
      this.#abandonPlaces();
      return undefined;
    }
  }

  /** A lease that already holds the lock gets the same answer again, which makes retries safe. */
  #judge(outcome: Hold | Blocked): Hold | Blocked {
    if ('token' in outcome) return outcome;
    const { name, lease, limit } = this.claim;
    const inForce = outcome.holds[0]?.limit ?? limit;
    if (inForce !== limit) {
      throw new Refusal('limit_mismatch', `lock ${quote(name)} is held with limit ${inForce}, not ${limit}`, {
        limit: inForce,
      });
    }
    return outcome.holds.find((hold) => hold.lease === lease) ?? outcome;
  }

  /** Sleeps until something that concerns this waiter alone, so a release wakes only the next in line. */
  async #nextChance(blocked: Blocked, place: Bytes, signal: AbortSignal): Promise<Change | undefined> {
    const { name, lease, limit } = this.claim;
    const own = this.layout.holdKey(name, limit, lease);
    const prefixes = [blocked.ahead ?? this.layout.holders.key(name), place, own, leaseAddress(lease)];
    const wanted = (change: Change) =>
      change.type === 'delete' ||
      (change.type === 'put' && change.entry.key === own) ||
      (change.type === 'ended' && change.lease.id === lease);
    const woken = (until: AbortSignal) =>
      this.context.feed.changed(blocked.revision, prefixes, until, wanted);
    try {
      const change =
        blocked.quarantined && !blocked.ahead
          ? await waiting([signal], await this.#quarantineLeftMs(), woken)
          : await woken(signal);
      if (change?.type === 'ended') throw leaseNotFound(lease);
      return change;
    } catch (error) {
      if (error !== TIME_UP) throw error;
      if (signal.aborted) throw this.#refusal(await this.#withPresentHolds(blocked));
      return undefined;
    }
  }

  async #withPresentHolds(blocked: Blocked): Promise<Blocked> {
    const { entries } = await readRange(this.context.store, this.layout.holders.span(this.claim.name));
    return { ...blocked, holds: this.layout.toHolds(entries) };
  }

  async #quarantineLeftMs(): Promise<number> {
    const { sinceLossMs = Number.POSITIVE_INFINITY } = await this.context.store.step();
    return Math.max(this.claim.quarantineMs - sinceLossMs, 1);
  }

  async #checkLease(): Promise<void> {
    if (!(await this.context.store.getLease(this.claim.lease)).lease) throw leaseNotFound(this.claim.lease);
  }

  async #leave(): Promise<void> {
    if (!this.#place) return;
    await this.context.store
      .transact({ ops: [{ op: 'delete', key: this.#place }] })
      .catch(() => this.#abandonPlaces());
  }

  /**
   * A place that nobody knows of would block its queue for as long as this gateway lives. So when in
   * doubt the gateway gives up the lease under all its places, and its other waiters queue again.
   */
  #abandonPlaces(): void {
    this.#place = undefined;
    void this.#queuedOn?.giveUp();
  }

  #refusal({ holds, quarantined }: Blocked): Refusal {
    const { name, limit, quarantineMs } = this.claim;
    if (quarantined && holds.length < limit) {
      return new Refusal(
        'lock_quarantined',
        `the store may have lost history, so no lock is granted for ${quarantineMs} ms after that`,
      );
    }
    const [first] = holds;
    const by =
      first && (first.holder ? `${quote(first.holder)} (lease ${first.lease})` : `lease ${first.lease}`);
    const others = holds.length > 1 ? ` and ${holds.length - 1} more` : '';
    const state = by ? `is held by ${by}${others}` : 'is passing to an earlier waiter';
    return new Refusal('lock_held', `lock ${quote(name)} ${state}`, {
      holders: holds.map(({ token, lease, holder }) => ({ token, lease, holder })),
    });
  }
}

const tooManyWaiters = (why: string) => new Refusal('too_many_waiters', `${why}, which is the limit`);
