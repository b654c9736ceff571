import { succeeded } from '../history.js';
import { put } from './calls.js';

/** Short, so that one frozen gateway does not hold a lease's whole story up. */
const TIMEOUT_MS = 1000;
const LOOK_EVERY_MS = 80;

let lastId = 0;

/** Takes one short lease after another through its life, over plain HTTP, and then tries to revive it. */
export async function holdLeases(actor) {
  while (!actor.signal.aborted) await holdOne(actor, `${++lastId}`);
}

async function holdOne({ random, signal, call, rest }, lease: string) {
  const ttlMs = random.between(400, 1500);
  const path = `/v1/leases/${lease}`;
  const send = (kind, method, path, body = undefined) =>
    call({ kind, lease, ttlMs }, method, path, body, TIMEOUT_MS);
  const renew = () => send('renew', 'POST', `${path}/keepalive`);
  const isGone = ({ outcome }) => outcome === 'lease_not_found' || signal.aborted;

  if (!succeeded(await send('grant', 'POST', '/v1/leases', { id: lease, ttlMs }))) return rest(100);
  await put(call, `bound/${lease}`, { lease }, TIMEOUT_MS);
  for (let renewals = random.between(0, 4); renewals > 0; renewals--) {
    await rest(random.between(0, ttlMs / 2));
    if (isGone(await renew())) break;
  }
  if (random.chance(0.25)) await send('revoke', 'DELETE', path);
  while (!isGone(await send('look', 'GET', path))) await rest(LOOK_EVERY_MS);
  await renew();
}
