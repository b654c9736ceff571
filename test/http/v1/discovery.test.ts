import { pino } from 'pino';
import { expect, test } from 'vitest';
import { onBothStores, testGateway, twoGateways } from '../../support/gateway.js';

const peer = (name) => ({ name, urls: [`http://${name}:2380`] });
const join = (gateway, token, id, body = peer(id)) =>
  gateway.put(`/v1/discovery/${token}/members/${id}`, body);
const outcome = ({ status, body }) => [status, body?.code];
const ids = ({ body }) => body.members.map(({ id }) => id);

onBothStores('discovery', (gateway) => {
  const create = async (size, fields = {}) => (await gateway.post('/v1/discovery', { size, ...fields })).body;

  test('a token is random, lasts a week, and comes with its URL', async () => {
    const { status, body } = await gateway.post('/v1/discovery', { size: 3 });
    expect(status).toBe(201);
    expect(body).toMatchObject({
      size: 3,
      ttlMs: 604_800_000,
      url: `${gateway.url}/discovery/${body.token}`,
    });
    expect(body.token).toMatch(/^[0-9a-f]{32}$/);
    expect((await create(3)).token).not.toBe(body.token);
    expect((await gateway.get('/v1/leases')).body.items).toEqual([]);
  });

  test('a chosen token is safe to retry, but not with other settings', async () => {
    const first = await create(2, { token: 'chosen-token' });
    await join(gateway, 'chosen-token', 'a');
    expect(await create(2, { token: 'chosen-token' })).toEqual(first);
    expect(ids(await gateway.get('/v1/discovery/chosen-token'))).toEqual(['a']);
    expect((await create(3, { token: 'chosen-token' })).code).toBe('token_exists');
    for (const token of ['', 'new', '..', 'a/b', 'x'.repeat(129)]) {
      expect((await create(2, { token })).code).toBe('invalid_request');
    }
  });

  test('members come in the order they joined, and the last completes the cluster', async () => {
    const { token } = await create(2);
    const first = await join(gateway, token, 'z', { name: 'z', urls: ['http://z:1', 'tcp://[::1]:2'] });
    expect(first.body).toMatchObject({ size: 2, complete: false });
    expect(first.body.initialCluster).toBeUndefined();
    const second = await join(gateway, token, 'a');
    expect(ids(second)).toEqual(['z', 'a']);
    expect(second.body).toMatchObject({
      complete: true,
      initialCluster: 'z=http://z:1,z=tcp://[::1]:2,a=http://a:2380',
    });
    expect((await join(gateway, token, 'a')).body).toEqual(second.body);
  });

  test('each refusal has its own code, and changes nothing', async () => {
    const { token } = await create(2);
    await join(gateway, token, 'a');
    expect(outcome(await join(gateway, token, 'a', peer('b')))).toEqual([409, 'duplicate_id']);
    expect(outcome(await join(gateway, token, 'b', peer('a')))).toEqual([409, 'duplicate_name']);
    for (const urls of [
      [],
      ['b:2380'],
      ['http://'],
      ['http:///x'],
      ['http://b,c=http://c'],
      ['http://b:99999'],
      ['http://b\n'],
    ]) {
      expect(outcome(await join(gateway, token, 'b', { name: 'b', urls }))).toEqual([400, 'invalid_url']);
    }
    for (const name of ['', 'b=c', 'b,c', 'b\n']) {
      expect(outcome(await join(gateway, token, 'b', { ...peer('b'), name }))).toEqual([
        400,
        'invalid_request',
      ]);
    }
    expect(outcome(await join(gateway, token, '_config', peer('b')))).toEqual([400, 'invalid_request']);
    expect(outcome(await join(gateway, 'unknown', 'b'))).toEqual([404, 'token_not_found']);
    await join(gateway, token, 'b');
    expect(outcome(await join(gateway, token, 'c'))).toEqual([409, 'cluster_full']);
    expect(outcome(await gateway.delete(`/v1/discovery/${token}/members/a`))).toEqual([
      409,
      'cluster_complete',
    ]);
    expect(ids(await gateway.get(`/v1/discovery/${token}`))).toEqual(['a', 'b']);
  });

  test('leaving frees the place, the id and the name', async () => {
    const { token } = await create(3);
    await join(gateway, token, 'a');
    await join(gateway, token, 'b');
    expect((await gateway.delete(`/v1/discovery/${token}/members/a`)).status).toBe(204);
    expect(outcome(await gateway.delete(`/v1/discovery/${token}/members/a`))).toEqual([404, 'not_found']);
    expect(ids(await join(gateway, token, 'a'))).toEqual(['b', 'a']);
  });

  test('a wait ends with enough members, with the time, or with the token', async () => {
    const { token } = await create(2);
    const path = `/v1/discovery/${token}`;
    const forAll = gateway.get(`${path}?waitMs=60000`);
    const forOne = gateway.get(`${path}?waitMs=60000&minMembers=1`);
    expect((await gateway.get(`${path}?waitMs=50`)).body).toMatchObject({ complete: false, members: [] });
    await join(gateway, token, 'a');
    expect(ids(await forOne)).toEqual(['a']);
    await gateway.delete(`${path}/members/a`);
    await join(gateway, token, 'b');
    await join(gateway, token, 'c');
    expect(ids(await forAll)).toEqual(['b', 'c']);

    const brief = await create(2, { ttlMs: 250 });
    expect(outcome(await gateway.get(`/v1/discovery/${brief.token}?waitMs=60000`))).toEqual([
      404,
      'token_not_found',
    ]);
  });

  test('events can be asked for by token or id, and never show the token', async () => {
    const { token, id } = await create(2);
    const streams = await Promise.all(
      [token, id.slice(0, 12)].map((prefix) =>
        gateway.stream(`/v1/events?topics=discovery&prefix=${prefix}`),
      ),
    );
    await join(gateway, (await create(1)).token, 'stranger');
    await join(gateway, token, 'a');
    await gateway.delete(`/v1/discovery/${token}`);
    for (const stream of streams) {
      expect((await stream.next('discovery.joined')).data.data).toMatchObject({ id: 'a', ...peer('a') });
      expect((await stream.next('discovery.left')).data.data.cause).toBe('deleted');
      expect(stream.changes()).toEqual(
        ['joined', 'deleted', 'left'].map((type) => `discovery.${type} ${id}`),
      );
      expect(JSON.stringify(stream.events)).not.toContain(token);
      stream.close();
    }
  });
});

onBothStores('the list of clusters', (gateway) => {
  test('shows progress page by page, without tokens', async () => {
    const expected = [];
    for (const size of [1, 2, 3]) {
      const { token, id, ttlMs } = (await gateway.post('/v1/discovery', { size })).body;
      await join(gateway, token, 'a');
      expected.push({ id, size, ttlMs, joined: 1, complete: size === 1 });
    }
    const first = (await gateway.get('/v1/discovery?limit=2')).body;
    const second = (await gateway.get(`/v1/discovery?cursor=${first.nextCursor}`)).body;
    expect([...first.items, ...second.items].sort((a, b) => a.size - b.size)).toEqual(expected);
  });
});

test('joins that race across gateways agree on one cluster', async () => {
  const gateways = await twoGateways();
  const { token } = (await gateways[0].post('/v1/discovery', { size: 5 })).body;
  const waits = gateways.map((gateway) => gateway.get(`/v1/discovery/${token}?waitMs=60000`));
  const replies = await Promise.all(
    Array.from({ length: 40 }, (_, n) => join(gateways[n % 2], token, `m${n}`, peer(`name${n >> 1}`))),
  );
  const [one, other] = await Promise.all(waits);
  expect(other.body.members).toEqual(one.body.members);
  expect(new Set(one.body.members.map(({ name }) => name)).size).toBe(5);
  const admitted = replies.flatMap(({ status }, n) => (status === 200 ? [`m${n}`] : []));
  expect(admitted.sort()).toEqual(ids(one).sort());
  expect(replies.filter(({ status }) => status === 409)).toHaveLength(35);
});

test('no log line or error shows a token', async () => {
  const lines = [];
  const gateway = await testGateway('memory', {
    log: pino({ level: 'trace' }, { write: (line) => lines.push(line) }),
  });
  const token = 'secret-3e86b59982e49066';
  await gateway.post('/v1/discovery', { size: 1, token });
  const refusals = [
    await gateway.post('/v1/discovery', { size: 2, token }),
    await gateway.post('/v1/discovery', { size: 2, token: `${token}!` }),
    await gateway.get(`/v1/discovery/${token}x`),
    await gateway.get(`/v1/discovery/${token}/nothing`),
    await gateway.get(`/discovery/${token}x`),
    await gateway.get(`/discovery/${token}/a`),
    await gateway.get(`/discovery/${token}/a/b/c`),
    await gateway.put(`/discovery/${token}/a`, 'value=nonsense'),
  ];
  gateway.store.transact = () => Promise.reject(new Error('broken'));
  refusals.push(await gateway.get(`/v1/discovery/${token}`), await gateway.get(`/discovery/${token}`));
  expect(refusals.filter(({ status }) => status < 400)).toEqual([]);
  expect(lines.join()).toContain('broken');
  expect([...lines, ...refusals.map(({ text }) => text)].join()).not.toContain(token);
});
