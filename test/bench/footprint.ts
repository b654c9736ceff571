import { setTimeout as sleep } from 'node:timers/promises';
import { leasehold as command } from '../support/cli.js';
import { freePort, until } from '../support/processes.js';
import { listen } from './support/drivers.js';
import { cpuMicroseconds, median, verdict, whole } from './support/measure.js';
import { weighedLeasehold } from './support/memory.js';
import { inParallel, withServers } from './support/servers.js';

const STREAMS = 10_000;

async function timeToReady(store) {
  const port = await freePort();
  const start = performance.now();
  const args = ['serve', '--port', `${port}`, '--store', store, '--store-prefix', `start-${port}`];
  // Where this is set, any Node program first spends a tenth of a second on certificates.
  const gateway = command(args, { env: { NODE_EXTRA_CA_CERTS: undefined } });
  await gateway.printed(/listening on/);
  await until(async () => (await fetch(`http://127.0.0.1:${port}/readyz`)).ok);
  const elapsedMs = performance.now() - start;
  await gateway.stop();
  return elapsedMs;
}

async function idlePercent(pid) {
  // V8 compacts its heap once, some 20 s after a start. That is not the cost of being idle.
  await sleep(30_000);
  const before = cpuMicroseconds(pid);
  await sleep(10_000);
  return (cpuMicroseconds(pid) - before) / 100_000;
}

async function streamBytes(gateway) {
  const leases = await inParallel(STREAMS / 2, () => gateway.grant(30_000));
  const before = await gateway.memory();
  const pathOf = (index) =>
    index % 2 ? `/v1/events?topics=keys&prefix=${index}/` : `/v1/leases/${leases[index / 2]}/keepalive`;
  const closers = await inParallel(STREAMS, (index) => listen(gateway.url + pathOf(index)));
  await sleep(12_000);
  const after = await gateway.memory();
  const open = Number(/^leasehold_streams\w* (\d+)$/m.exec((await gateway.get('/metrics')).text)[1]);
  if (open !== STREAMS) throw new Error(`the run is void: only ${open} streams stayed open`);
  for (const close of closers) close();
  return {
    live: (after.live - before.live) / STREAMS,
    resident: (after.resident - before.resident) / STREAMS,
  };
}

export async function run() {
  for (const kind of ['memory', 'redis']) {
    await withServers({ gateway: () => weighedLeasehold(kind) }, async ({ gateway }) => {
      console.log(`\nFootprint on ${kind}`);
      verdict('idle gateway, % of a core', await idlePercent(gateway.pid), { atMost: 2 });
      await gateway.grant(3_600_000);
      verdict('the same, with a lease to time', await idlePercent(gateway.pid), { atMost: 2 });
      const starts = await inParallel(5, () => timeToReady(gateway.redis?.url ?? 'memory'), 1);
      verdict('start to ready, ms', median(starts), { atMost: 1000 });
      const { live, resident } = await streamBytes(gateway);
      verdict(
        `resident KB for each of ${whole(STREAMS)} streams (${(live / 1000).toFixed(1)} live)`,
        resident / 1000,
        { atMost: 40 },
      );
    });
  }
}
