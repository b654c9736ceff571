import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { MemoryStore, StoreError, startGateway } from '../../src/index.js';
import { nobodysWorkCostsALease } from './checkers/bystander.js';
import { PLAYS } from './load/scenes.js';
import { play, startBystander } from './load/stage.js';

/** Smaller than the benchmark's scenes, and judged with room for a slow machine. */
const SCALE = 0.2;
const STALL_MS = 3000;

test.each(PLAYS.filter(({ isTested }) => isTested).map((each) => [each.title, each]))(
  'a bystander is unharmed: %s',
  async (_, { scene, store }) => {
    const { records, error } = await play(scene, store, { scale: SCALE });
    const verdicts = records.map((record) => nobodysWorkCostsALease(record, { ...scene, stallMs: STALL_MS }));
    expect(verdicts.flatMap(({ violations }) => violations).slice(0, 5)).toEqual([]);
    expect(error).toBeUndefined();
    expect(verdicts.flatMap(({ judged }) => Object.values(judged))).not.toContain(0);
  },
);

const afterWork = (store, scene, method) => async (argument) => {
  await scene.work;
  return store[method](argument);
};

/** Each returns the store's methods that it replaces. `scene.work` is defined while someone else's long call runs. */
const PLANTS = {
  'makes renewals and probes wait for bulk work': {
    caught: ['a lease was lost', 'a probe failed'],
    wrap: (store, scene) => ({
      renew: afterWork(store, scene, 'renew'),
      step: afterWork(store, scene, 'step'),
    }),
  },
  'makes the feed wait for bulk work': {
    caught: ['the watch fell behind'],
    wrap: (store, scene) => ({ follow: (after) => store.follow(after).finally(() => scene.work) }),
  },
  'fails other writes during bulk work, and then drops its log': {
    caught: ['a write failed', 'the watch was reset'],
    wrap: (store, scene) => ({
      transact: (txn) =>
        scene.work ? Promise.reject(new StoreError('store_unavailable', 'busy')) : store.transact(txn),
    }),
    afterwards: (store) => store.beginEpoch(0),
  },
};

test.concurrent.for(Object.keys(PLANTS))(
  'the bystander catches a store that %s',
  async (bug, { expect, onTestFinished }) => {
    const { caught, wrap, afterwards } = PLANTS[bug];
    const [real, scene] = [new MemoryStore(), {}];
    const bound = new Proxy({}, { get: (_, name) => real[name]?.bind?.(real) ?? real[name] });
    const gateway = await startGateway({ port: 0, store: Object.setPrototypeOf(wrap(real, scene), bound) });
    onTestFinished(() => gateway.close());
    const bystander = await startBystander(gateway.url);
    onTestFinished(() => bystander.stop());

    scene.work = sleep(STALL_MS + 2000);
    await scene.work;
    scene.work = undefined;
    await afterwards?.(real);
    const { violations } = nobodysWorkCostsALease(await bystander.leave(), { stallMs: STALL_MS });
    expect(violations.map((text) => text.split(':')[0])).toEqual(expect.arrayContaining(caught));
  },
);
