import { setImmediate } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Leasehold, LeaseholdError } from '../../src/client/index.js';
import { onBothStores, testGateway } from '../support/gateway.js';
import { until } from '../support/processes.js';
import { fired, mockServer, proxyTo, testSignal } from './rig.js';

/** Reads a watch into an array, and resolves once it is connected. */
async function collect(client, options = {}) {
  const seen = { events: [], connections: 0, faults: [] };
  const watch = client.watch({
    signal: testSignal(),
    onConnect: () => seen.connections++,
    onDisconnect: ({ code }) => seen.faults.push(code),
    ...options,
  });
  void (async () => {
    for await (const event of watch) seen.events.push(event);
  })();
  await until(() => seen.connections);
  return Object.assign(seen, { subjects: () => seen.events.map(({ subject }) => subject) });
}

const put = (gateway, key, fields = {}) => gateway.put(`/v1/keys/${key}`, { value: key, ...fields });
const names = (view) => [...view.keys.keys()].sort();

onBothStores(
  'watching',
  (gateway) => {
    test('changes come once and in order, across a connection that breaks', async () => {
      const proxy = await proxyTo(gateway);
      const seen = await collect(new Leasehold({ url: proxy.url }), { topics: ['keys'], prefix: 'cut/' });
      await put(gateway, 'cut/1');
      await until(() => seen.events.length === 1);
      proxy.stall();
      for (const key of ['cut/2', 'other', 'cut/3']) await put(gateway, key);
      proxy.cut();
      proxy.resume();
      await expect.poll(seen.subjects).toEqual(['cut/1', 'cut/2', 'cut/3']);
      expect(seen.connections).toBe(2);
      expect(seen.events[0]).toMatchObject({ type: 'key.put', data: { value: 'cut/1' } });
    });

    test('a silent connection is replaced by one to the next gateway', async () => {
      const proxy = await proxyTo(gateway);
      const client = new Leasehold({ url: [proxy.url, gateway.url] });
      const seen = await collect(client, { prefix: 'quiet/', silenceMs: 700 });
      proxy.stall();
      await put(gateway, 'quiet/1');
      await expect.poll(seen.subjects).toEqual(['quiet/1']);
      expect(seen.faults[0]).toBe('timeout');
    });

    test("an event's cursor resumes in the middle of a revision", async () => {
      const client = new Leasehold({ url: gateway.url });
      const lease = await gateway.grant();
      await put(gateway, 'mid/1', { lease });
      const { modRevision } = (await put(gateway, 'mid/2', { lease })).body;
      await gateway.delete(`/v1/leases/${lease}`);
      const subjects = [];
      for (let after = modRevision; subjects.length < 2; ) {
        for await (const event of client.watch({ topics: 'keys', prefix: 'mid/', after })) {
          subjects.push(event.subject);
          after = event.cursor;
          break;
        }
      }
      expect(subjects.sort()).toEqual(['mid/1', 'mid/2']);
    });

    test('missed history is a reset, and a lasting refusal is thrown', async () => {
      const client = new Leasehold({ url: gateway.url });
      const seen = await collect(client, { after: 1 });
      await expect.poll(() => seen.events).toMatchObject([{ type: 'reset' }]);
      await expect(client.watch({ topics: 'nonsense' }).next()).rejects.toMatchObject({
        code: 'invalid_request',
      });
    });

    test('any stream can be read, and a signal ends it quietly', async () => {
      const controller = new AbortController();
      const path = `/v1/leases/${await gateway.grant()}/keepalive?holdMs=1`;
      const events = [];
      for await (const { event } of new Leasehold({ url: gateway.url }).stream(path, controller)) {
        if (events.push(event) === 3) controller.abort();
      }
      expect(events).toEqual(['renewed', 'renewed', 'renewed']);
    });

    test('a view lists a prefix, and follows it until closed', async () => {
      await put(gateway, 'v/old');
      const view = await new Leasehold({ url: gateway.url }).view('v/', { signal: testSignal() });
      expect(names(view)).toEqual(['v/old']);
      const changes = [];
      view.onChange(({ type }) => changes.push(`${type} ${names(view)}`));
      await put(gateway, 'v/new');
      await gateway.delete('/v1/keys/v/old');
      await expect.poll(() => changes).toEqual(['key.put v/new,v/old', 'key.deleted v/new']);
      view.close();
      expect(view.signal.aborted).toBe(true);
    });
  },
  { heartbeatMs: 100 },
);

test('a view lists again after a reset', async () => {
  const [before, after] = [await testGateway('memory'), await testGateway('memory')];
  await put(before, 'r/gone');
  await put(after, 'r/new');
  const view = await new Leasehold({ url: [before.url, after.url] }).view('r/', { signal: testSignal() });
  const types = [];
  view.onChange(({ type }) => types.push(type));
  await before.close();
  await expect.poll(() => names(view)).toEqual(['r/new']);
  await put(after, 'r/next');
  await expect.poll(() => types).toEqual(['reset', 'key.put']);
});

test('a view takes in every page, never goes back behind one, and says why it stopped', async () => {
  const key = (name, modRevision) => ({ key: name, value: `${modRevision}`, modRevision });
  const change = (type, name, revision) =>
    `id: ${revision}\nevent: ${type}\ndata: ${JSON.stringify({ type, subject: name, revision: `${revision}`, data: key(name, revision) })}\n\n`;
  const { url } = await mockServer((request, response) => {
    if (request.headers['last-event-id'])
      return void response.writeHead(401).end('{"code":"unauthorized","detail":""}');
    if (request.url.startsWith('/v1/events')) {
      response.setHeader('content-type', 'text/event-stream');
      return void response.end(
        change('key.put', 'b', 11) + change('key.deleted', 'b', 12) + change('key.put', 'a', 14),
      );
    }
    const page = request.url.includes('cursor')
      ? { items: [key('b', 13)] }
      : { items: [key('a', 9)], nextCursor: 'c' };
    response.setHeader('content-type', 'application/json').end(JSON.stringify({ ...page, revision: 10 }));
  });
  const view = await new Leasehold({ url }).view('');
  expect((await fired(view.signal)).code).toBe('unauthorized');
  expect([...view.keys.values()]).toEqual([key('a', 14), key('b', 13)]);
});

test('a view that is listing again stops with its signal, whatever the reason', async () => {
  const [controller, reason] = [new AbortController(), new LeaseholdError('unreachable', 'given up')];
  const { url, requests } = await mockServer((request, response) => {
    if (requests.length > 2) return controller.abort(reason);
    const isList = request.url.startsWith('/v1/keys');
    response.setHeader('content-type', isList ? 'application/json' : 'text/event-stream');
    response.end(isList ? '{"items":[],"revision":1}' : 'event: reset\ndata: {"revision":2}\n\n');
  });
  const view = await new Leasehold({ url }).view('', { signal: controller.signal });
  expect(await fired(view.signal)).toBe(reason);
  // A view that went on retrying would never let the event loop turn again.
  await setImmediate();
  expect(requests).toHaveLength(3);
});

test('a fault inside a stream moves it to the next gateway', async () => {
  const gateway = await testGateway('memory');
  const failing = await mockServer((_, response) => {
    response.setHeader('content-type', 'text/event-stream');
    response.end('event: error\ndata: {"code":"store_unavailable","status":503,"detail":"down"}\n\n');
  });
  const seen = await collect(new Leasehold({ url: [failing.url, gateway.url] }));
  expect(seen).toMatchObject({ connections: 1, faults: ['store_unavailable'] });
});
