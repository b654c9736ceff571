import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, it as vitest } from 'vitest';
import { openGateway } from '../support/gateway.js';
import { freePort, scratchFolder, until } from '../support/processes.js';
import { storeKinds } from '../support/stores.js';
import { startProxy } from '../support/tcp-proxy.js';
import { terminalFor } from '../support/terminal.js';
import {
  allEnded,
  isRunning,
  linesOf,
  SLEEPER,
  STUBBORN_UNIT,
  startAgent,
  unitFile,
  unitsOf,
} from './support.js';

/** A test with a gateway of its own. Its agents lead process groups, and reach it through a proxy if they ask. */
function onStore(kind, title, body) {
  vitest(`${title} (${kind})`, { timeout: 120_000 }, async ({ expect, onTestFinished }) => {
    const gateway = await openGateway(kind);
    const proxy = await startProxy(Number(new URL(gateway.url).port));
    const agents = [];
    onTestFinished(async () => {
      await Promise.all(agents.map((agent) => agent.stop()));
      await proxy.stop();
      await gateway.close();
    });
    function agent(id, { ttl = '5m', proxied = false } = {}) {
      const url = proxied ? `http://127.0.0.1:${proxy.port}` : gateway.url;
      agents.push(startAgent(url, id, ['--ttl', ttl], { detached: true }));
      return agents.at(-1);
    }
    const left = (id) =>
      until(async () => (await gateway.get(`/v1/machines/${id}`)).status === 404, `${id} to leave`);
    await body({ expect, gateway, proxy, agent, left, ...unitsOf(gateway) });
  });
}

function it(title, body) {
  for (const kind of storeKinds) onStore(kind, title, body);
}

describe.concurrent('agents', () => {
  it('run six units on three machines, and six again when one is unplugged', async ({
    expect,
    gateway,
    agent,
  }) => {
    const agents = [agent('m1', { ttl: '4s' }), agent('m2'), agent('m3')];
    await Promise.all(agents.map(({ joined }) => joined()));
    const folder = scratchFolder();
    writeFileSync(join(folder, 'web@.service'), unitFile([SLEEPER]));
    const names = [1, 2, 3, 4, 5, 6].map((instance) => `web@${instance}.service`);
    expect(await terminalFor(gateway).start(`unit start ${folder}/web@{1..6}.service`)).toMatchObject({
      code: 0,
    });
    const running = () => agents.map(({ pids }) => names.filter((name) => pids(name).some(isRunning)));
    await expect.poll(() => running().map((units) => units.length)).toEqual([2, 2, 2]);
    const untouched = agents.slice(1).flatMap(({ pids }) => names.flatMap(pids));

    process.kill(-agents[0].pid, 'SIGKILL');
    // A lease ends late on a gateway that is short of CPU.
    await expect.poll(() => running().map((units) => units.length), { timeout: 60_000 }).toEqual([0, 3, 3]);
    expect(running().flat().sort()).toEqual(names);
    expect(untouched.filter(isRunning)).toHaveLength(4);
  });

  it('stop an exclusive unit, and only that, before a frozen machine leaves', async ({
    expect,
    agent,
    put,
    left,
  }) => {
    const frozen = agent('m1', { ttl: '4s' });
    await put('only.service', unitFile([STUBBORN_UNIT], ['Exclusive=true']));
    await put('plain.service', unitFile([SLEEPER]));
    const [only, plain] = [await frozen.pidOf('only.service'), await frozen.pidOf('plain.service')];
    process.kill(-frozen.pid, 'SIGSTOP');
    await left('m1');
    expect([only, plain].map(isRunning)).toEqual([false, true]);

    process.kill(-frozen.pid, 'SIGCONT');
    await Promise.all([frozen.pidOf('only.service', 2), frozen.pidOf('plain.service', 2)]);
    expect(isRunning(plain)).toBe(false);
  });

  it('keep and restart units while cut off, and catch up on return', async ({
    expect,
    gateway,
    proxy,
    agent,
    put,
    reaches,
  }) => {
    const cutOff = agent('m1', { ttl: '6s', proxied: true });
    const names = ['kept.service', 'crashing.service', 'dropped.service', 'only.service'];
    for (const name of names)
      await put(name, unitFile([SLEEPER, 'Restart=always'], [`Exclusive=${name === 'only.service'}`]));
    const [kept, crashing, dropped, only] = await Promise.all(names.map((name) => cutOff.pidOf(name)));
    // As in an outage of the store, the lease outlasts the agent's own count.
    const { lease } = (await gateway.get('/v1/machines/m1')).body;
    const renewals = await gateway.stream(`/v1/leases/${lease}/keepalive`);
    proxy.stall();
    proxy.cut();
    await gateway.delete('/v1/units/dropped.service');
    process.kill(crashing, 'SIGKILL');
    await Promise.all([cutOff.pidOf('crashing.service', 2), allEnded([only])]);
    expect([kept, dropped].map(isRunning)).toEqual([true, true]);

    proxy.resume();
    await Promise.all([allEnded([dropped]), cutOff.pidOf('only.service', 2)]);
    await reaches('only.service', 'active/running');
    expect(cutOff.pids('kept.service').filter(isRunning)).toEqual([kept]);
    expect((await gateway.get('/v1/machines/m1')).body.lease).toBe(lease);
    renewals.close();
  });

  it('leave no orphan and start no duplicate when restarted', async ({ expect, agent, put, reaches }) => {
    const log = join(scratchFolder(), 'runs');
    const first = agent('m1', { ttl: '4s' });
    await put('web.service', unitFile([STUBBORN_UNIT]));
    await put('once.service', unitFile(['Type=oneshot', `ExecStart=sh -c 'echo ran >> ${log}'`]));
    const orphan = await first.pidOf('web.service');
    await reaches('once.service', 'inactive/exited');
    const second = agent('m1');
    await second.printed(/registered by another agent/);
    await first.stop('SIGKILL');

    await second.pidOf('web.service');
    expect(isRunning(orphan)).toBe(false);
    await reaches('web.service', 'active/running');
    expect(linesOf(log)).toEqual(['ran']);
  });

  it('move a unit only once it has stopped, on a drain and on SIGTERM', async ({
    expect,
    gateway,
    agent,
    put,
  }) => {
    const one = agent('m1');
    await put('slow.service', unitFile([STUBBORN_UNIT, 'TimeoutStopSec=500ms']));
    const first = await one.pidOf('slow.service');
    const two = agent('m2');
    await two.joined();
    await gateway.patch('/v1/machines/m1', { mode: 'draining' });
    const second = await two.pidOf('slow.service');
    expect(isRunning(first)).toBe(false);

    await gateway.patch('/v1/machines/m1', { mode: 'active' });
    two.signal('SIGTERM');
    await one.pidOf('slow.service', 2);
    expect(isRunning(second)).toBe(false);
    expect(await two.exited).toBe(0);
  });

  it('start units afresh when the guard dies, or the machine is deleted', async ({
    expect,
    gateway,
    agent,
    put,
    reaches,
  }) => {
    const only = agent('m1');
    await put('web.service', unitFile([STUBBORN_UNIT], ['Exclusive=true']));
    const first = await only.pidOf('web.service');
    await reaches('web.service', 'active/running');
    process.kill(Number(/guard (\d+)/.exec(only.stdout)[1]), 'SIGKILL');
    const second = await only.pidOf('web.service', 2);
    expect(isRunning(first)).toBe(false);

    await gateway.delete('/v1/machines/m1');
    await only.pidOf('web.service', 3);
    expect(isRunning(second)).toBe(false);
  });

  onStore(
    'memory',
    'keep working, and obey signals, while nobody reads their log',
    async ({ expect, agent, put, reaches }) => {
      const unread = agent('m1');
      await unread.joined();
      unread.child.stdout.pause();
      await put('loud.service', unitFile(['Type=oneshot', 'ExecStart=seq -f %%02000g 900']));
      await reaches('loud.service', 'inactive/exited');
      unread.child.stdout.resume();
      await expect.poll(() => unread.said('loud.service').length).toBe(900);

      await put('slow.service', unitFile([STUBBORN_UNIT]));
      const slow = await unread.pidOf('slow.service');
      unread.child.stdout.pause();
      await put('louder.service', unitFile(['Type=oneshot', 'ExecStart=seq -f %%02000g 900']));
      await reaches('louder.service', 'inactive/exited');
      unread.signal('SIGTERM');
      await reaches('slow.service', 'deactivating/stop');
      unread.signal('SIGTERM');
      await allEnded([unread.pid, slow]);
      expect(await unread.exited).toBe(1);
    },
  );

  onStore(
    'memory',
    'exit with one line when refused, but wait for a gateway that is down',
    async ({ expect, gateway, agent }) => {
      const waiting = startAgent(`http://127.0.0.1:${await freePort()}`, 'm1');
      expect(await agent('no good').finished).toMatchObject({
        code: 1,
        stderr: expect.stringMatching(/^leasehold: .*no good.*\n$/),
      });
      expect((await gateway.get('/v1/leases')).body.items).toEqual([]);
      await waiting.printed(/cannot reach .*trying again/);
      expect(await waiting.stop('SIGTERM')).toBe(0);
    },
  );
});
