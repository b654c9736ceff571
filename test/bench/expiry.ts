import { setTimeout as sleep } from 'node:timers/promises';
import { until } from '../support/processes.js';
import { driverFor } from './support/drivers.js';
import { compareTimes, percentile, verdict } from './support/measure.js';
import { etcd, inParallel, STORES, withServers } from './support/servers.js';

const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 3);
let round = 0;

/**
 * Watches keys die. `dueAt` maps each key to when its last renewal was sent, plus the TTL. Gives each one's
 * lateness: counted from the sending, a negative one would be a lease that ended early.
 */
async function lateness(driver, count, arrange) {
  const prefix = `expiry-${round++}/`;
  const dueAt = new Map();
  const late = [];
  const close = await driver.watch(
    prefix,
    (key, what) => what === 'delete' && late.push(performance.now() - dueAt.get(key)),
  );
  await arrange((index) => `${prefix}${index}`, dueAt);
  await until(() => late.length === count, 'every key to expire', 180_000);
  close();
  if (!late.every((ms) => ms >= 0)) throw new Error('the run is void: a lease ended early');
  return late;
}

/** 200 leases that fall due one after another, over two seconds. */
async function steady(driver) {
  const late = await lateness(driver, 200, async (keyOf, dueAt) => {
    for (let index = 0; index < 200; index++) {
      const lease = await driver.grant(3);
      await driver.put(keyOf(index), lease);
      dueAt.set(keyOf(index), performance.now() + 3000);
      await driver.renew(lease);
      await sleep(7);
    }
  });
  return percentile(late, 0.99);
}

/** 10,000 leases with keys that fall due within a second, beside a short one that must live through it. */
async function mass(driver, ttlS) {
  const live = await driver.grant(3);
  let renewing = Promise.resolve();
  const timer = setInterval(() => {
    renewing = renewing.then(() => driver.renew(live));
  }, 1000);
  const late = await lateness(driver, 10_000, async (keyOf, dueAt) => {
    const leases = [];
    while (leases.length < 10_000) {
      const withKey = async (index) => {
        const lease = await driver.grant(ttlS);
        await driver.put(keyOf(leases.length + index), lease);
        return lease;
      };
      leases.push(...(await inParallel(2500, withKey, 64)));
      await driver.renewMany(leases);
    }
    const start = performance.now();
    for (let first = 0; first < leases.length; first += 100) {
      await sleep(start + first / 11 - performance.now());
      for (let index = first; index < first + 100; index++)
        dueAt.set(keyOf(index), performance.now() + ttlS * 1000);
      if ((await driver.renewMany(leases.slice(first, first + 100))) > 0)
        throw new Error('the run is void: setting up outlasted the TTL');
    }
  });
  clearInterval(timer);
  await renewing;
  return late.at(-1);
}

export function run() {
  return withServers({ ...STORES, etcd }, async (servers) => {
    const names = Object.keys(servers);
    const drivers = Object.fromEntries(names.map((name) => [name, driverFor(name, servers[name], 66)]));
    const one = await compareTimes(
      'Lateness of expiry at a watcher, p99 (none was early)',
      names,
      (name) => steady(drivers[name]),
      ROUNDS,
    );
    verdict("durable Redis, of etcd's", one.ratio('durable', 'etcd'), { atMost: 0.1 });

    // The TTL only has to outlast a quarter of the setting up.
    const title =
      "10,000 leases with keys, due within a second: the last one's lateness (no live lease was lost)";
    const all = await compareTimes(
      title,
      names,
      (name) => mass(drivers[name], name === 'etcd' ? 20 : 12),
      ROUNDS,
    );
    verdict("durable Redis, of etcd's", all.ratio('durable', 'etcd'), { atMost: 0.1 });
  });
}
