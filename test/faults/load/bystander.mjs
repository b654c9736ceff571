// A well-behaved user, in a process of its own so that the load's client cannot hold it up.
// Usage: bystander.mjs DIST URL NAME. It prints "ready", and once its stdin ends, its record as JSON.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';

const [dist, url, name] = process.argv.slice(2);
const { Leasehold } = await import(pathToFileURL(`${dist}/client/index.js`));
const client = new Leasehold({ url });
const record = { leases: [], writes: [], probes: [], resets: [] };
const now = () => Math.round(performance.now());
let leaving = false;

/** One plain request, with no retry. */
async function call(path, init) {
  const sent = now();
  const outcome = await fetch(url + path, { ...init, signal: AbortSignal.timeout(20_000) })
    .then(async (reply) => (await reply.json()).code ?? 'ok')
    .catch(() => 'no_reply');
  return { sent, received: now(), outcome };
}

/** The last round begins after the scene has ended, so the record always shows what the scene left behind. */
async function repeat(work) {
  let round = 0;
  while (!leaving) await Promise.all([work(round++), sleep(50)]);
  await work(round);
}

const heardAt = new Map();
async function watch(after) {
  for await (const event of client.watch({ topics: 'keys', prefix: `${name}/`, after })) {
    if (event.type === 'reset') record.resets.push({ received: now() });
    else heardAt.set(event.data.value, now());
  }
}

void watch((await client.api.GET('/v1/status')).data.revision);
for (const ttlMs of [10_000, 3000, 1000]) {
  const held = { ttlMs, lost: undefined };
  record.leases.push(held);
  const lose = ({ message }) => {
    held.lost = message;
  };
  await client
    .lease({ ttlMs })
    .then((lease) => client.lock(`${name}/${ttlMs}`, { lease }))
    .then(({ signal }) => signal.addEventListener('abort', () => lose(signal.reason)), lose);
}
const loops = [
  repeat(async () => record.probes.push(await call('/readyz'))),
  repeat(async (round) => {
    const value = `${round}`;
    const body = JSON.stringify({ value });
    record.writes.push({ value, ...(await call(`/v1/keys/${name}/key`, { method: 'PUT', body })) });
  }),
];
console.log('ready');

await once(process.stdin.resume(), 'end');
leaving = true;
await Promise.all(loops);
const written = record.writes.filter(({ outcome }) => outcome === 'ok');
const isWaiting = () => record.resets.length === 0 && written.some(({ value }) => !heardAt.has(value));
for (const until = now() + 20_000; now() < until && isWaiting(); ) await sleep(20);
for (const write of written)
  write.watchLagMs = Math.max((heardAt.get(write.value) ?? now()) - write.received, 0);
process.stdout.write(`${JSON.stringify(record)}\n`, () => process.exit(0));
