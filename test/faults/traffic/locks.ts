import { Leasehold } from '../../../src/client/index.js';
import { now } from '../history.js';
import { persist, put } from './calls.js';

/** Each client, and the lock that it wants. */
export const CONTENDERS = { ada: 'red', bob: 'red', cy: 'red', dee: 'blue', eli: 'blue' };

const CHECK_EVERY_MS = 5;
const WRITE_EVERY_MS = 100;

/** Takes a lock again and again with the real client, on leases whose TTLs are within the quarantine. */
export function contend(actor, lockName: string) {
  const { name, urls, history, random, signal } = actor;
  const client = new Leasehold({ url: urls, timeoutMs: 2000 });
  let formerFence: object | undefined;

  async function liveOneLease() {
    const ttlMs = random.between(history.quarantineMs / 3, history.quarantineMs);
    const lease = await client.lease({ ttlMs, holder: name, signal });
    try {
      while (!signal.aborted) {
        const lock = await client.lock(lockName, { lease, holder: name, signal });
        // As good as cut off: it renews no more, and works on until its own clock tells it to stop.
        const vanishes = random.chance(0.03);
        if (vanishes) lease.abandon();
        if (formerFence && random.chance(0.3))
          void put(actor.call, `fenced/${lockName}`, { fence: formerFence });
        await work(actor, lock, vanishes ? ttlMs : random.between(20, 300));
        formerFence = lock.fence;
        if (vanishes) return;
        await lock.release();
      }
    } finally {
      lease.abandon();
    }
  }

  return persist(actor, liveOneLease, 'lease_lost', 'lease_not_found');
}

/** Writes under the lock's fence, and records for how long the client believes that it holds it. */
async function work({ name, history, signal, call, rest }, lock, forMs: number) {
  const began = now();
  const belief = { lock: lock.name, client: name, token: lock.token, sent: began, received: began };
  if (lock.signal.aborted) return;
  history.beliefs.push(belief);
  // The time is read before the signal, so a pause between the two can only shorten the belief.
  for (let at = began, writeAt = began; !lock.signal.aborted && !signal.aborted; at = now()) {
    belief.received = at;
    if (at >= began + forMs) return;
    if (at >= writeAt) {
      writeAt = at + WRITE_EVERY_MS;
      void put(call, `fenced/${lock.name}`, { fence: lock.fence });
    }
    await rest(CHECK_EVERY_MS);
  }
}
