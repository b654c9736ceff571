import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished, test } from 'vitest';
import { onBothRegistries, registryOf } from '../support/registry.js';
import { allEnded, isRunning, SLEEPER, startAgent, unitFile, unitsOf } from './support.js';

/** Passes calls on to a gateway, and keeps a copy of each report. */
async function startRelay(url) {
  const reports = [];
  const server = createServer(async (incoming, reply) => {
    const { method, headers, url: path } = incoming;
    const body = await text(incoming);
    if (path.startsWith('/v1/units/')) reports.push([method, path, body ? JSON.parse(body) : undefined]);
    const outgoing = request(url + path, { method, headers, agent: false }, (answer) =>
      answer.pipe(reply.writeHead(answer.statusCode, answer.headers)),
    );
    outgoing.on('error', () => reply.destroy()).end(body);
    reply.on('close', () => outgoing.destroy());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { url: `http://127.0.0.1:${server.address().port}`, reports, server };
}

onBothRegistries(
  'an agent on a bad network',
  (gateway) => {
    const { must, join, unit, desire } = registryOf(gateway);
    const { put, reaches, statesOf } = unitsOf(gateway);
    const place = (name, machineId, ifToken = undefined) =>
      must('PUT', `/v1/placements/${name}`, { machineId, ifToken });

    async function relayedAgent() {
      const relay = await startRelay(gateway.url);
      const agent = startAgent(relay.url, 'm1', ['--ttl', '5m']);
      onTestFinished(async () => {
        await agent.stop('SIGTERM');
        relay.server.close().closeAllConnections();
      });
      await agent.joined();
      return { agent, relay };
    }

    test('has none of its earlier reports count when they land again', async () => {
      const { agent, relay } = await relayedAgent();
      const gone = () => expect.poll(() => statesOf('a.service')).toEqual([]);
      await Promise.all([join('m2'), put('a.service', unitFile([SLEEPER]), { desiredState: 'loaded' })]);
      await place('a.service', 'm1');
      await reaches('a.service', 'inactive/dead');
      await must('DELETE', '/v1/placements/a.service');
      await gone();
      // With no scheduler, all that follows happens under one token.
      const { token } = await place('a.service', 'm1');
      await reaches('a.service', 'inactive/dead');
      await desire('a.service', 'inactive');
      await gone();
      const earlier = [...relay.reports];
      await desire('a.service', 'launched');
      const state = await reaches('a.service', 'active/running');
      await expect.poll(() => unit('a.service')).toMatchObject({ currentState: 'launched' });

      for (const call of earlier) await gateway.call(...call);
      expect(await statesOf('a.service')).toEqual([state]);
      expect(await unit('a.service')).toMatchObject({ currentState: 'launched' });
      const pid = await agent.pidOf('a.service');
      expect((await place('a.service', 'm2', token)).waiting).toBe(true);
      await expect.poll(() => unit('a.service')).toMatchObject({ machineId: 'm2' });
      expect(isRunning(pid)).toBe(false);
    });

    test('withdraws a report that lands after its word that the unit has stopped', async () => {
      const { relay } = await relayedAgent();
      await Promise.all([join('m2'), put('a.service', unitFile([SLEEPER]))]);
      const { token } = await place('a.service', 'm1');
      await reaches('a.service', 'active/running');
      const late = relay.reports.find(([, , body]) => body?.activeState === 'active');
      await desire('a.service', 'inactive');
      await expect.poll(() => statesOf('a.service')).toEqual([]);

      await gateway.call(...late);
      await place('a.service', 'm2', token);
      await expect.poll(() => statesOf('a.service')).toEqual([]);
      await desire('a.service', 'launched');
      await expect.poll(() => unit('a.service')).toMatchObject({ machineId: 'm2' });
    });

    test('leaves a unit as it is on reconnecting, while its new rules wait to be checked', async () => {
      const { agent, relay } = await relayedAgent();
      await put('a.service', unitFile([SLEEPER]));
      await place('a.service', 'm1');
      const pid = await agent.pidOf('a.service');
      const state = await reaches('a.service', 'active/running');
      await put('a.service', unitFile([SLEEPER], ['MachineID=m2']));
      relay.server.closeAllConnections();
      await agent.printed(/joined as machine[\s\S]*joined as machine/);
      // By the time that it has started another unit, it has acted on the set.
      await put('b.service', unitFile([SLEEPER]));
      await place('b.service', 'm1');
      await reaches('b.service', 'active/running');
      expect([await statesOf('a.service'), isRunning(pid)]).toEqual([[state], true]);

      await must('DELETE', '/v1/placements/a.service');
      await allEnded([pid]);
    });
  },
  { scheduler: false },
);
