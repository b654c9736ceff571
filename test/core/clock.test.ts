import { describe, expect, test } from 'vitest';
import { internalLeaseId } from '../../src/core/leases/ids.js';
import { testCore } from '../support/core.js';
import { openStore, storeKinds } from '../support/stores.js';

const RESTING = /(look step ){2}/;
const RUNNING = /(step ){3}/;

describe.each(storeKinds)('the lease clock (%s)', (kind) => {
  /** `next` waits for the clock's calls from now on to match: each step, and each look for a lease. */
  async function setUp(options = {}) {
    const store = await openStore(kind);
    let calls = '';
    for (const [method, word] of Object.entries({ step: 'step ', listLeases: 'look ' })) {
      const real = store[method].bind(store);
      store[method] = (query) => {
        calls += word;
        return real(query);
      };
    }
    async function next(pattern) {
      calls = '';
      await expect.poll(() => calls).toMatch(pattern);
    }
    return { store, core: testCore(store, options), next };
  }

  test.each([
    ["a user's lease", '7'],
    ['a hidden lease', internalLeaseId()],
  ])("rests beside the gateway's own leases, and runs for as long as %s lives", async (_, id) => {
    const { store, next } = await setUp();
    await next(RESTING);
    expect((await store.step()).leaseCount).toBeGreaterThan(0);

    // Straight to the store, as another gateway would.
    await store.transact({ ops: [{ op: 'grant', id, ttlMs: 60_000, meta: '' }] });
    await next(RUNNING);
    await store.revoke(id);
    await next(RESTING);
  });

  test('runs through a quarantine, which it measures', async () => {
    const { store, next } = await setUp({ lockQuarantineMs: 1500, scheduler: false });
    await next(RESTING);
    await store.beginEpoch(0);
    await next(RUNNING);
    await next(/look/);
    expect((await store.step()).sinceLossMs).toBeGreaterThanOrEqual(1500);
  });
});
