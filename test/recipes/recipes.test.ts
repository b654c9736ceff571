import { copyFileSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { afterAll, describe, test } from 'vitest';
import { distFolder } from '../support/cli.js';
import { openGateway } from '../support/gateway.js';
import { launch, scratchFolder, until } from '../support/processes.js';
import { recipe } from './page.js';

const cleanUps = [];
afterAll(async () => {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
});

/** A user's folder, with the package installed, the recipe's programs saved, and a gateway to talk to. */
async function project(heading) {
  const folder = scratchFolder();
  const installed = join(folder, 'node_modules/leasehold');
  mkdirSync(installed, { recursive: true });
  copyFileSync('package.json', join(installed, 'package.json'));
  symlinkSync(distFolder(), join(installed, 'dist'));
  symlinkSync(join(distFolder(), 'cli/main.js'), join(folder, 'leasehold'));
  for (const code of recipe(heading)) {
    const name = /^\/\/ (\w+\.mjs)\n/.exec(code)?.[1];
    if (name) writeFileSync(join(folder, name), code);
  }

  const gateway = await openGateway('redis');
  cleanUps.push(gateway.close);
  const PATH = [folder, dirname(process.execPath), process.env.PATH].join(delimiter);
  function run(program, ...args) {
    const started = launch(program, args, { cwd: folder, env: { PATH, LEASEHOLD_URL: gateway.url } });
    cleanUps.push(started.stop);
    return started;
  }
  return { folder, gateway, run };
}

// The browser's recipe is run by test/interop/browser.test.ts.
describe.concurrent('docs/recipes.md', { timeout: 90_000 }, () => {
  test('cron on one host', async ({ expect }) => {
    const { folder, run } = await project('Cron on one host');
    writeFileSync(join(folder, 'backup.sh'), '#!/bin/sh\necho ran >> runs\n', { mode: 0o755 });
    // The crontab's variables are left out, since `run` sets them for this folder and gateway.
    const [, command] = /^(?:\S+ ){5}(.+)/m.exec(recipe('Cron on one host')[0]);
    const host = () => run('sh', '-c', command).finished;

    const outcomes = await Promise.all([host(), host()]);
    expect(outcomes.map(({ code }) => code).sort(), JSON.stringify(outcomes)).toEqual([0, 75]);
    // This host's clock is late.
    expect(await host()).toMatchObject({ code: 75 });
    expect(readFileSync(join(folder, 'runs'), 'utf8')).toBe('ran\n');
  });

  test('primary and standby', async ({ expect }) => {
    const { gateway, run } = await project('Primary and standby');
    const writes = (name) =>
      until(async () => (await gateway.get('/v1/keys/orders/writer')).body.value === name);
    const tokenOf = async (host) => Number((await host.printed(/is the primary, with token (\d+)/))[1]);
    const a = run('node', 'primary.mjs', 'a');
    await writes('a');
    const b = run('node', 'primary.mjs', 'b');
    await until(async () => (await gateway.get('/v1/locks/orders')).body.waiters === 1);

    await a.stop('SIGKILL');
    await writes('b');
    expect(await tokenOf(b)).toBeGreaterThan(await tokenOf(a));
    expect((await gateway.get('/v1/locks/orders?holder=b')).status).toBe(200);

    b.signal('SIGTERM');
    expect(await b.finished).toMatchObject({ code: 0, stdout: expect.stringContaining('b stepped down') });
    expect((await gateway.get('/v1/locks/orders')).body.holders).toEqual([]);
  });

  test('service registry', async ({ expect }) => {
    const { gateway, run } = await project('Service registry');
    const caller = run('node', 'instances.mjs');
    const sees = (...addresses) =>
      until(
        () => caller.stdout.endsWith(`${JSON.stringify(addresses)}\n`),
        () => `${addresses} in ${caller.stdout}${caller.stderr}`,
        40_000,
      );
    const [one, two] = ['web-1:80', 'web-2:80'].map((address) => run('node', 'register.mjs', address));
    await sees('web-1:80', 'web-2:80');

    const leaseOfTwo = async () => (await gateway.get('/v1/keys/services/web/web-2:80')).body.lease;
    const revoked = await leaseOfTwo();
    await one.stop('SIGKILL');
    await gateway.delete(`/v1/leases/${revoked}`);
    await until(leaseOfTwo, 'web-2 to register again');
    await sees('web-2:80');

    expect(await two.stop('SIGTERM')).toBe(0);
    expect(await leaseOfTwo()).toBeUndefined();
    await sees();
  });
});
