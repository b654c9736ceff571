import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { distFolder, serve } from '../support/cli.js';
import { launch, until } from '../support/processes.js';
import { randomPrefix } from '../support/stores.js';

const TTL_MS = 1200;

function stoppedAfterTest(process) {
  onTestFinished(() => process.stop());
  return process;
}

function contender(gateways) {
  const program = fileURLToPath(new URL('contender.mjs', import.meta.url));
  const client = pathToFileURL(join(distFolder(), 'client/index.js')).href;
  const urls = gateways.map(({ url }) => url).join(',');
  return stoppedAfterTest(launch(process.execPath, [program, client, urls, `${TTL_MS}`]));
}

/** Resolves with the token once the contender holds the lock, and has read the counter but not written it. */
async function trap(process) {
  process.signal('SIGUSR2');
  return Number((await process.printed(/trapped (\d+)/))[1]);
}

test('processes that are killed and frozen lose no update of a fenced counter', {
  timeout: 120_000,
}, async () => {
  const flags = [
    '--store',
    process.env.TEST_REDIS_URL,
    '--store-prefix',
    randomPrefix(),
    '--scheduler',
    'off',
  ];
  const [one, two] = await Promise.all([1, 2].map(async () => stoppedAfterTest(await serve(flags))));
  const events = await two.stream('/v1/events?topics=keys,locks');
  onTestFinished(() => events.close());
  await events.next('ready');
  await two.put('/v1/keys/counter', { value: '{"count":0,"token":0}' });
  const dataOf = (type) => events.events.filter(({ event }) => event === type).map(({ data }) => data.data);
  const writes = () => dataOf('key.put').map(({ value }) => JSON.parse(value));
  const writeAfter = (token) =>
    until(() => writes().at(-1).token > token, `a write after token ${token}`, 40_000);

  const contenders = [
    contender([one, two]),
    contender([two, one]),
    contender([one, two]),
    contender([two, one]),
  ];
  const [killed, frozen, frozenWithGateway] = contenders;
  await Promise.all(contenders.map((process) => process.printed(/wrote/, 60_000)));

  async function freezePastTtl(process, alongWith = undefined) {
    const token = await trap(process);
    process.signal('SIGSTOP');
    alongWith?.signal('SIGSTOP');
    await writeAfter(token);
    alongWith?.signal('SIGCONT');
    process.signal('SIGCONT');
    expect((await process.printed(new RegExp(`woke ${token} (\\w+)`)))[1]).toBe('aborted');
    expect((await process.printed(new RegExp(`(?:wrote|refused) ${token} (\\w+)`)))[1]).toBe('fenced');
  }

  const lastToken = await trap(killed);
  await killed.stop('SIGKILL');
  await writeAfter(lastToken);
  await freezePastTtl(frozen);
  await freezePastTtl(frozenWithGateway, one);

  // The survivors all get their turn again.
  const survivors = contenders.slice(1);
  const marks = survivors.map(({ stdout }) => stdout.length);
  await until(() => survivors.every(({ stdout }, index) => stdout.includes('wrote', marks[index])));
  await Promise.all(survivors.map((process) => process.stop()));
  await two.post('/v1/locks/end', { lease: await two.grant() });
  await events.next(({ data }) => data.subject === 'end');

  const written = writes();
  expect(written.map(({ count }) => count)).toEqual(written.map((_, index) => index));
  for (const [, token, count] of contenders.flatMap(({ stdout }) => [
    ...stdout.matchAll(/wrote (\d+) (\d+)\n/g),
  ])) {
    expect(written[count].token).toBe(Number(token));
  }
  for (const tokens of [written, dataOf('lock.acquired')].map((list) => list.map(({ token }) => token))) {
    expect(tokens).toEqual([...new Set(tokens)].sort((a, b) => a - b));
  }
});
