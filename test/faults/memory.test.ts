import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { withToken, writeTokens } from '../support/access.js';
import { serve } from '../support/cli.js';
import { startPostgres } from '../support/postgres.js';
import { scratchFolder } from '../support/processes.js';
import { startRedis } from '../support/redis.js';
import { forThisTest } from '../support/redis-store.js';
import { greedyTeam, LARGE_KEYS } from './load/greedy.js';
import { metric } from './load/stage.js';
import { eventually, must } from './load/work.js';
import { seeded } from './random.js';

const HEAP_MIB = 256;
/** The bound that the manual states. */
const RESIDENT_MIB = 2 * HEAP_MIB + 128;
const [GREEDY, OTHER, ADMIN] = ['greedy', 'other', 'admin'].map((name) => `the-token-of-the-${name}`);
const SEED = process.env.FAULTS_SEED ?? '1';

const SCENES = {
  async 'streams of 10,000 watches'(greedy) {
    let refusal: string;
    while (!refusal) refusal = await greedy.watches(10_000);
    expect(refusal).toMatch(/the token has its share of the limit of \d+ MiB/);
  },
  'lists of 4 MB on 200 connections that do not read': (greedy) => greedy.unreadLists(200),
  '60 unread gRPC ranges of 16 MB': (greedy) => greedy.unreadRanges(60),
  '200 unread JSON ranges, which are read side by side': (greedy) => greedy.unreadJsonRanges(200),
  async '1,000 unread watches, and writes of 1 MB'(greedy) {
    await greedy.unreadWatches(1000);
    await greedy.write(1);
    await greedy.write(1);
  },
  async [`a mix of calls, sizes and slow readers, from the seed "${SEED}"`](greedy) {
    const random = seeded(SEED, 'greedy');
    const kinds = Object.keys(greedy).filter((name) => /^un|^watches/.test(name));
    const steps = random.shuffled(kinds).map((kind) => () => greedy[kind](random.between(50, 200)));
    while (steps.length > 0) {
      // Either may be refused, while the team's share is full.
      const size = random.pick([10, 20_000, 1_000_000]);
      const write = greedy.api.put('/v1/keys/greedy/0', { value: 'x'.repeat(size) }).catch(() => {});
      await Promise.all([write, ...steps.splice(0, random.between(1, 3)).map((step) => step())]);
      if (random.chance(0.2)) greedy.leave();
    }
  },
};

async function storeAt(kind: string) {
  if (kind === 'sqlite') return `sqlite:${join(scratchFolder(), 'leasehold.db')}`;
  if (kind === 'postgres') return (await forThisTest(startPostgres())).url;
  return `redis://127.0.0.1:${(await forThisTest(startRedis())).port}`;
}

test.each(['sqlite', 'postgres', 'redis'])(
  'one team cannot exhaust the memory of a gateway on %s',
  async (kind) => {
    const tokens = writeTokens([`write:greedy/ ${GREEDY}`, `write:other/ ${OTHER}`, `admin ${ADMIN}`]);
    const gateway = await serve(['--store', await storeAt(kind), '--tokens-file', tokens], {
      env: { NODE_OPTIONS: `--max-old-space-size=${HEAP_MIB}` },
    });
    onTestFinished(() => gateway.stop());
    const [other, admin] = [withToken(gateway, OTHER), withToken(gateway, ADMIN)];
    const greedy = greedyTeam(gateway, GREEDY);
    onTestFinished(greedy.leave);
    await greedy.write(LARGE_KEYS);
    await must(other, 'PUT', '/v1/keys/other/large', { value: 'x'.repeat(100_000) });
    const lease = await other.grant(600_000);

    /** Shedding by load is allowed on a busy machine. A refusal for want of memory is not. */
    async function serveOther() {
      const replies = await Promise.all([
        other.post(`/v1/leases/${lease}/keepalive`),
        other.post('/v1/locks/other/lock', { lease, waitMs: 1000 }),
        other.get('/v1/keys?prefix=other/'),
      ]);
      return replies
        .filter(({ status, text }) => status !== 200 && !/serves renewals first/.test(text))
        .map(({ text }) => text);
    }

    for (const [scene, run] of Object.entries(SCENES)) {
      let isOver = false;
      const running = run(greedy).finally(() => {
        isOver = true;
      });
      const failures = [];
      const watching = (async () => {
        for (; !isOver; await sleep(100)) failures.push(...(await serveOther()));
      })();
      await Promise.all([running, watching]).catch(async (cause) => {
        // If the gateway has died, its last words say why.
        await sleep(200);
        throw new Error(`${scene}: ${gateway.stderr.slice(-2000)}`, { cause });
      });
      expect([...failures, ...(await serveOther())], scene).toEqual([]);
      const [, peakKiB] = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${gateway.child.pid}/status`, 'utf8'));
      expect(peakKiB / 1024, scene).toBeLessThan(RESIDENT_MIB);

      greedy.leave();
      const charged = () => metric(admin, 'leasehold_memory_charged_bytes');
      await eventually(async () => (await charged()) === 0, `all memory to be given back after ${scene}`);
    }
  },
  300_000,
);
