import { setTimeout as sleep } from 'node:timers/promises';
import { registryOf } from '../support/registry.js';
import { median, verdict, whole } from './support/measure.js';
import { weighedLeasehold } from './support/memory.js';
import { withServers } from './support/servers.js';

const SECONDS = Number(process.env.CHURN_SECONDS ?? 600);
const SAMPLES = 20;
const WORKERS = 8;
/** Small, so that the log reaches its cap early, and any later growth is a leak. */
const HISTORY = '2000';
const MiB = 2 ** 20;

/** One life of everything, under names that are never used again. */
async function cycle(gateway, name: string, round: number) {
  const { must, submit } = registryOf(gateway);
  const events = await gateway.stream(`/v1/events?prefix=${name}`);
  const [lease, rival] = [await gateway.grant(30_000), await gateway.grant(30_000)];
  const keepalive = await gateway.stream(`/v1/leases/${lease}/keepalive`);
  await must('PUT', `/v1/keys/${name}`, { value: 'x'.repeat(200), lease });
  await must('PUT', `/v1/keys/${name}/expiring`, { value: '', ttlMs: 250 });
  await must('POST', `/v1/locks/${name}`, { lease });
  const waiting = must('POST', `/v1/locks/${name}`, { lease: rival, waitMs: 30_000 });
  await must('PUT', `/v1/machines/${name}`, { lease });
  await submit(`${name}.service`);
  const { token } = await must('POST', '/v1/discovery', { size: 1 });
  await must('DELETE', `/v1/discovery/${token}`);
  await must('DELETE', `/v1/units/${name}.service`);
  // Half of the keepalive streams are left by their reader, and half ended by the gateway.
  if (round % 2 === 0) keepalive.close();
  await must('DELETE', `/v1/leases/${lease}`);
  await waiting;
  await must('DELETE', `/v1/leases/${rival}`);
  events.close();
  await Promise.all([events.ended, keepalive.ended]);
}

/** Churns for CHURN_SECONDS (ten minutes), and shows whether the gateway's heap and Redis's memory stay flat. */
export function run() {
  const start = () => weighedLeasehold('redis', ['--history', HISTORY]);

  return withServers({ gateway: start }, async ({ gateway }) => {
    let cycles = 0;
    let churning = true;
    async function work(worker: number) {
      for (let round = 0; churning; round++, cycles++) await cycle(gateway, `c${worker}-${round}`, round);
    }

    const samples = [];
    async function measure() {
      console.log(`\nChurn on Redis for ${SECONDS} s\n   seconds    cycles  heap MiB  Redis MiB`);
      for (let index = 1; index <= SAMPLES && churning; index++) {
        await sleep((SECONDS * 1000) / SAMPLES);
        const bytes = await gateway.memory();
        const [heap, redis] = [bytes.live / MiB, bytes.redis / MiB];
        samples.push({ heap, redis });
        const cells = [whole((index * SECONDS) / SAMPLES), whole(cycles), heap.toFixed(1), redis.toFixed(2)];
        console.log(cells.map((cell) => cell.padStart(10)).join(''));
      }
    }
    const stop = () => {
      churning = false;
    };
    await Promise.all(
      [measure(), ...Array.from({ length: WORKERS }, (_, worker) => work(worker))].map((task) =>
        task.finally(stop),
      ),
    );

    // The first quarter is warm-up: code is compiled, and the log fills.
    for (const [what, field] of [
      ["the gateway's heap", 'heap'],
      ["Redis's memory", 'redis'],
    ]) {
      const quarter = (index: number) =>
        median(
          samples.slice((index * SAMPLES) / 4, ((index + 1) * SAMPLES) / 4).map((sample) => sample[field]),
        );
      verdict(`${what}, last quarter over second`, quarter(3) / quarter(1), { atMost: 1.1 });
    }
  });
}
