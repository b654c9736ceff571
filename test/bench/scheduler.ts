import { setTimeout as sleep } from 'node:timers/promises';
import { createParser } from 'eventsource-parser';
import { cpuMicroseconds, median, percentile, residentBytes, verdict, whole } from './support/measure.js';
import { inParallel, leasehold, withServers } from './support/servers.js';

const MACHINES = Number(process.env.BENCH_MACHINES ?? 5000);
const UNITS_PER_MACHINE = 20;
const BATCH = 1000;
const TTL_MS = 60_000;
const SINGLES = 30;

const TEMPLATE = '[Service]\nExecStart=/bin/sleep 600\n[X-Fleet]\nCPU=100m\nMemory=128M\n';
const RESOURCES = { cpuMillis: 4000, memoryBytes: 8 * 2 ** 30 };

async function must(replying) {
  const reply = await replying;
  if (reply.status >= 300) throw new Error(`the run is void: ${reply.text}`);
  return reply;
}

/** Keeps every machine alive, and times one renewal every 50 ms, until the returned function is called. */
function keepAlive(gateway, ids) {
  const latencies = [];
  let running = true;
  const loop = (async () => {
    for (let turn = 0; running; turn++) {
      const sent = performance.now();
      await must(gateway.post(`/v1/leases/${ids[0]}/keepalive`));
      latencies.push(performance.now() - sent);
      await must(gateway.post('/v1/keepalive', { ids: ids.filter((_, n) => n % 100 === turn % 100) }));
      await sleep(50);
    }
  })();
  return async () => {
    running = false;
    await loop;
    return latencies;
  };
}

/** Returns a function that resolves once a unit with this name prefix is next placed. */
async function watchPlacements(gateway, prefix) {
  const { body } = await fetch(`${gateway.url}/v1/events?topics=units&prefix=${prefix}`);
  let placed = () => {};
  const parser = createParser({ onEvent: ({ event }) => event === 'unit.placed' && placed() });
  const write = (text) => parser.feed(text);
  // The stream breaks off when the gateway stops.
  body
    .pipeThrough(new TextDecoderStream())
    .pipeTo(new WritableStream({ write }))
    .catch(() => {});
  return () =>
    new Promise((resolve) => {
      placed = resolve;
    });
}

async function placedCount(gateway) {
  const { items } = (await must(gateway.get('/v1/machines?limit=10000'))).body;
  return items.reduce((sum, { load }) => sum + load.units, 0);
}

/** Times from the first submission until the last unit is placed. */
async function measure(gateway, machines) {
  const units = machines * UNITS_PER_MACHINE;
  const leases = await inParallel(machines, async (n) => {
    const lease = await gateway.grant(TTL_MS);
    await must(gateway.put(`/v1/machines/m${n}`, { lease, resources: RESOURCES }));
    return lease;
  });
  await must(gateway.put('/v1/units/web@.service', { content: TEMPLATE }));
  const nextPlacement = await watchPlacements(gateway, 'probe');
  async function placeOne(name) {
    const [placed, sent] = [nextPlacement(), performance.now()];
    await must(gateway.put(`/v1/units/probe-${name}.service`, { content: TEMPLATE }));
    await placed;
    return performance.now() - sent;
  }

  const stopRenewing = keepAlive(gateway, leases);
  const cpuBefore = gateway.pids.map(cpuMicroseconds);
  const started = performance.now();
  const submit = (batch) => {
    const length = Math.min(BATCH, units - batch * BATCH);
    const names = Array.from({ length }, (_, n) => ({ name: `web@${batch * BATCH + n}.service` }));
    return must(gateway.post('/v1/units', { units: names }));
  };
  await inParallel(Math.ceil(units / BATCH), submit, 1);
  // Units are placed in order of arrival, so this one comes last; the count below confirms it.
  await placeOne('last');
  const seconds = (performance.now() - started) / 1000;
  const cpu = gateway.pids.map((pid, index) => (cpuMicroseconds(pid) - cpuBefore[index]) / units);
  const renewals = await stopRenewing();
  if ((await placedCount(gateway)) !== units + 1)
    throw new Error('the run is void: some units are not placed');
  const singles = await inParallel(SINGLES, placeOne, 1);

  const ms = (values) =>
    `median ${median(values).toFixed(1)} ms, p99 ${percentile(values, 0.99).toFixed(1)} ms`;
  console.log(`\n${whole(units)} units on ${whole(machines)} machines, Redis store`);
  console.log(`  submitted and placed in ${seconds.toFixed(2)} s: ${whole(units / seconds)} a second`);
  console.log(`  CPU a unit: ${whole(cpu[0])} µs in the gateway, ${whole(cpu[1])} µs in Redis`);
  console.log(`  renewals meanwhile: ${ms(renewals)}`);
  console.log(`  one more unit: ${ms(singles)}`);
  console.log(`  gateway memory: ${whole(residentBytes(gateway.pid) / 2 ** 20)} MiB`);
  return { seconds, rate: units / seconds, singleMs: median(singles) };
}

export async function run() {
  const on = (machines) =>
    withServers({ gateway: () => leasehold('redis') }, ({ gateway }) => measure(gateway, machines));
  const small = await on(MACHINES / 10);
  const full = await on(MACHINES);
  verdict('units placed a second', full.rate, { atLeast: 3750 });
  verdict('time for ten times the cluster', full.seconds / small.seconds, { atMost: 15 });
  verdict('ms to place one more unit', full.singleMs, { atMost: 50 });
}
