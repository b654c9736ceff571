import { setTimeout as sleep } from 'node:timers/promises';
import { caller } from './support/drivers.js';
import { fill, leaseIdOf } from './support/fill.js';
import { cpuMicroseconds, verdict, whole } from './support/measure.js';
import { weighedLeasehold } from './support/memory.js';
import { withServers } from './support/servers.js';

const LEASES = 1_000_000;
const BATCH = 5000;
const TTL_MS = 30_000;
const HOLD_MS = Number(process.env.BENCH_HOLD_SECONDS ?? 300) * 1000;

async function hold(gateway) {
  const call = caller(gateway.url, 32);
  const before = await gateway.memory();
  let [granted, lost, done] = [0, 0, false];

  async function renewBatch(first) {
    const ids = Array.from({ length: BATCH }, (_, index) => leaseIdOf(first + index));
    const reply = await call('POST', '/v1/keepalive', { ids });
    lost += reply.lost.length;
  }

  /** Renews every lease granted so far, spread evenly over a third of the TTL. */
  async function renewAll() {
    const start = performance.now();
    const calls = [];
    for (let first = 0; first < LEASES; first += BATCH) {
      // Not awaited: a million real clients would not wait for each other.
      if (first < granted) calls.push(renewBatch(first));
      await sleep(start + (((first + BATCH) / LEASES) * TTL_MS) / 3 - performance.now());
    }
    await Promise.all(calls);
  }
  const renewing = (async () => {
    while (!done) await renewAll();
  })();
  for (; granted < LEASES; granted += BATCH) {
    await fill(gateway.url, BATCH, (index) => [
      'POST',
      '/v1/leases',
      { ttlMs: TTL_MS, id: leaseIdOf(granted + index) },
    ]);
  }

  const cpuBefore = gateway.pids.map(cpuMicroseconds);
  await sleep(HOLD_MS);
  const cores = gateway.pids.map((pid, i) =>
    ((cpuMicroseconds(pid) - cpuBefore[i]) / 1000 / HOLD_MS).toFixed(2),
  );
  done = true;
  await renewing;
  const after = await gateway.memory();
  await renewAll();
  return { lost, cores, each: (part) => (after[part] - before[part]) / LEASES };
}

export async function run() {
  for (const kind of process.env.BENCH_STORE?.split(',') ?? ['memory', 'redis']) {
    // A short history leaves the log out of the weight.
    await withServers(
      { gateway: () => weighedLeasehold(kind, ['--history', '5000']) },
      async ({ gateway }) => {
        const { lost, cores, each } = await hold(gateway);
        console.log(
          `\n${whole(LEASES)} leases on ${kind} for ${HOLD_MS / 1000} s, using ${cores.join(' + ')} cores`,
        );
        verdict('leases lost', lost, { atMost: 0 });
        verdict(
          `bytes a lease (the gateway's resident size grew by ${whole(each('resident'))})`,
          each(kind === 'redis' ? 'redis' : 'live'),
          { atMost: 400 },
        );
      },
    );
  }
}
