import { execFileSync } from 'node:child_process';
import { chmodSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { openPostgresStore, openRedisStore, openSqliteStore } from '../../../src/index.js';
import { distFolder, serve } from '../../support/cli.js';
import { startPostgres } from '../../support/postgres.js';
import { launch, needProgram, scratchFolder } from '../../support/processes.js';
import { startRedis } from '../../support/redis.js';
import { ask } from '../../support/redis-admin.js';
import { startProxy } from '../../support/tcp-proxy.js';

export const STORES = ['memory', 'sqlite', 'postgres', 'redis'];

const script = (name: string, args: string[]) =>
  launch(process.execPath, [fileURLToPath(new URL(name, import.meta.url)), ...args]);

async function resultOf(program) {
  const { code, stdout, stderr } = await program.finished;
  if (code !== 0) throw new Error(`a client of the scene failed: ${stderr}`);
  return JSON.parse(stdout.trim().split('\n').at(-1));
}

/** Starts a bystander on a gateway. `leave` ends it, and gives its record. */
export async function startBystander(url: string, name = 'bystander') {
  const program = script('bystander.mjs', [distFolder(), url, name]);
  await program.printed(/ready/, 60_000);
  return {
    stop: program.stop,
    leave() {
      program.child.stdin.end();
      return resultOf(program);
    },
  };
}

/** See flood.mjs. Rejects if any reply is an error other than `overloaded`. */
export async function flood({ url }, { body = undefined, ...settings }) {
  const load = { port: Number(new URL(url).port), body: body && JSON.stringify(body), ...settings };
  const { failures, ...outcome } = await resultOf(script('flood.mjs', [JSON.stringify(load)]));
  if (Object.keys(failures).length > 0) throw new Error(`the flood got ${JSON.stringify(failures)}`);
  return outcome;
}

/** Programs that start with its `env` sync slowly between `slowDown` and `recover`. */
function slowDisk(syncMs: number) {
  const folder = scratchFolder();
  chmodSync(folder, 0o755);
  const [library, flag] = [join(folder, 'slow-sync.so'), join(folder, 'slow')];
  const source = fileURLToPath(new URL('slow-sync.c', import.meta.url));
  execFileSync(needProgram('cc'), ['-shared', '-fPIC', '-o', library, source]);
  return {
    env: { LD_PRELOAD: library, SLOW_SYNC_WHILE: flag, SLOW_SYNC_MS: `${syncMs}` },
    slowDown: () => writeFileSync(flag, ''),
    recover: () => rmSync(flag),
  };
}

/**
 * Plays a scene on a new gateway process and store, beside a bystander. On PostgreSQL, where each gateway must
 * keep up with the others, a second gateway has a bystander too. `scale` shrinks the scene's sizes. Gives the
 * bystanders' records, the scene's own figures or its error, and the longest holds on the gateway and on Redis.
 */
export async function play(scene, store: string, { scale = 1 } = {}) {
  const started = [];
  async function keep(starting) {
    started.push(await starting);
    return started.at(-1);
  }
  try {
    const redis = store === 'redis' ? await keep(startRedis(['--slowlog-max-len', '10000'])) : undefined;
    const disk = scene.syncMs && slowDisk(scene.syncMs);
    const postgres = store === 'postgres' ? await keep(startPostgres({ env: disk?.env })) : undefined;
    const link = redis && scene.link && Object.assign(await keep(startProxy(redis.port)), scene.link);
    const location = {
      memory: 'memory',
      sqlite: `sqlite:${join(scratchFolder(), 'leasehold.db')}`,
      postgres: postgres?.url,
      redis: `redis://127.0.0.1:${(link ?? redis)?.port}`,
    }[store];
    const scaled = (size: number) => Math.ceil(size * scale);
    if (scene.before) {
      const open = { sqlite: openSqliteStore, postgres: openPostgresStore, redis: openRedisStore }[store];
      const opened = await open({
        url: location,
        path: location.slice('sqlite:'.length),
        allowDataLoss: true,
      });
      await scene.before(opened, scaled).finally(() => opened.close());
    }
    const addGateway = () => keep(serve(['--store', location], { env: { ...scene.env, ...disk?.env } }));
    const api = await addGateway();
    // The first scrape starts the measuring of turns, and each later one gives the longest since the last.
    await longestTurnMs(api);
    await longestTurnMs(api);
    const bystanders = [await keep(startBystander(api.url))];
    if (postgres) bystanders.push(await keep(startBystander((await addGateway()).url, 'neighbour')));
    const outcome = await scene.run({ api, redis, disk, addGateway, scaled }).then(
      (figures) => ({ figures }),
      (error) => ({ error }),
    );
    return {
      ...outcome,
      records: await Promise.all(bystanders.map((bystander) => bystander.leave())),
      turnMs: await longestTurnMs(api).catch(() => undefined),
      scriptMs:
        redis && Math.max(0, ...(await ask(redis, 'slowlog', 'get', -1)).map(([, , us]) => us / 1000)),
    };
  } finally {
    for (const part of started.reverse()) await part.stop();
  }
}

export async function metric(api, name: string) {
  return Number(new RegExp(`^${name} (.*)`, 'm').exec((await api.get('/metrics')).text)?.[1]);
}

const longestTurnMs = async (api) => 1000 * (await metric(api, 'nodejs_eventloop_lag_max_seconds'));
