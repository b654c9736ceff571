import { succeeded } from '../history.js';
import { put } from './calls.js';

/** Short, so that one frozen gateway does not hold a lease's whole story up. */
const TIMEOUT_MS = 1000;
const LOOK_EVERY_MS = 80;

let lastId = 0;

/** The recorded calls for a lease with a new id. */
export function newLease(call, ttlMs: number) {
  const lease = `${++lastId}`;
  const path = `/v1/leases/${lease}`;
  const send = (kind, method, path, body = undefined) =>
    call({ kind, lease, ttlMs }, method, path, body, TIMEOUT_MS);
  return {
    id: lease,
    grant: () => send('grant', 'POST', '/v1/leases', { id: lease, ttlMs }),
    renew: () => send('renew', 'POST', `${path}/keepalive`),
    look: () => send('look', 'GET', path),
    revoke: () => send('revoke', 'DELETE', path),
  };
}

/** Takes one short lease after another through its life, over plain HTTP, and then tries to revive it. */
export async function holdLeases(actor) {
  while (!actor.signal.aborted) await holdOne(actor);
}

async function holdOne({ random, signal, call, rest }) {
  const ttlMs = random.between(400, 1500);
  const lease = newLease(call, ttlMs);
  const isGone = ({ outcome }) => outcome === 'lease_not_found' || signal.aborted;

  if (!succeeded(await lease.grant())) return rest(100);
  await put(call, `bound/${lease.id}`, { lease: lease.id }, TIMEOUT_MS);
  for (let renewals = random.between(0, 4); renewals > 0; renewals--) {
    await rest(random.between(0, ttlMs / 2));
    if (isGone(await lease.renew())) break;
  }
  if (random.chance(0.25)) await lease.revoke();
  while (!isGone(await lease.look())) await rest(LOOK_EVERY_MS);
  await lease.renew();
}
