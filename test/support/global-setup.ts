import { chmodSync, cpSync, mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { compile } from '../../.ci/compile.mjs';
import { ensureRedis } from './install-redis.js';
import { scratchFolder } from './processes.js';
import { startRedis } from './redis.js';

/** Gives the run one Redis, and a private build, so that spawned commands are never stale. */
export default async function setup() {
  ensureRedis();
  // Workers are killed without their exit hooks, so their folders go inside one of ours.
  process.env.TEST_SCRATCH = scratchFolder();
  chmodSync(process.env.TEST_SCRATCH, 0o755);
  const redis = await startRedis();
  process.env.TEST_REDIS_URL = redis.url;

  mkdirSync('node_modules/.cache', { recursive: true });
  const build = mkdtempSync(resolve('node_modules/.cache/leasehold-'));
  cpSync('package.json', join(build, 'package.json'));
  process.env.TEST_DIST = join(build, 'dist');
  await compile(process.env.TEST_DIST);

  return async () => {
    await redis.stop();
    rmSync(build, { recursive: true });
  };
}
