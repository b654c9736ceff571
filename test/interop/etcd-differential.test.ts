import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { startEtcd } from '../support/etcd.js';
import { etcdClient } from '../support/etcd-client.js';
import { testGateway } from '../support/gateway.js';
import { storeKinds } from '../support/stores.js';
import { calls } from './etcd-calls.js';

const SEED = Number(process.env.SEED ?? 5);
const CALLS = Number(process.env.CALLS ?? 1000);

/** A server whose revisions are told by their order among the writes of keys. */
async function subject(url) {
  const client = etcdClient(url);
  const watch = await client.watch({ create_request: { key: 'AA==', range_end: 'AA==', prev_kv: true } });
  onTestFinished(() => watch.close());
  await watch.received(1);
  const revisions = [];

  function comparable(name, value) {
    if (name === 'header') return {};
    if (name.endsWith('_revision')) return `write ${revisions.indexOf(value)}`;
    if (name === 'leases') return value.map(({ ID }) => ID).sort();
    if (name === 'keys') return value.toSorted();
    // The time left is not the same twice.
    return value?.grantedTTL ? { ...value, TTL: Math.round(value.TTL / 600) } : value;
  }

  return {
    async send(path, body) {
      const text = JSON.stringify(body).replace(/@(\d)/g, (_, back) => revisions.at(-1 - back) ?? '0');
      const reply = await client.post(path, text);
      return { ...reply, revision: reply.body.header?.revision };
    },
    wrote: (reply) => revisions.push(reply.revision),
    latest: () => revisions.at(-1),
    read: ({ status, text }) => ({ status, body: JSON.parse(text, comparable) }),
    events: () => JSON.parse(JSON.stringify(watch.events()), comparable),
  };
}

test('a random sequence of calls gets the same answers from etcd and from each store', async () => {
  const real = await startEtcd();
  onTestFinished(() => real.stop());
  const gateways = await Promise.all(storeKinds.map((kind) => testGateway(kind)));
  const subjects = await Promise.all([real, ...gateways].map(({ url }) => subject(url)));
  const [etcd, ...ours] = subjects;
  const statuses = new Set();

  for (const [path, body] of [
    ...fc.sample(calls, { seed: SEED, numRuns: CALLS }),
    ['kv/put', { key: 'ZW5k' }],
  ]) {
    const replies = await Promise.all(subjects.map((each) => each.send(path, body)));
    if (Number(replies[0].revision) > Number(etcd.latest() ?? 1)) {
      for (const [index, each] of subjects.entries()) each.wrote(replies[index]);
    }
    const [wanted, ...got] = subjects.map((each, index) => each.read(replies[index]));
    expect(got, `${path} ${JSON.stringify(body)}`).toEqual(ours.map(() => wanted));
    statuses.add(wanted.status);
  }

  expect([...statuses].sort()).toEqual([200, 400, 404, 412]);
  for (const each of subjects) await expect.poll(() => each.events().at(-1)?.kv.key).toBe('ZW5k');
  expect(etcd.events().length).toBeGreaterThan(CALLS / 10);
  for (const each of ours) expect(each.events()).toEqual(etcd.events());
});
