import { base64 } from '../support/etcd-client.js';
import { compareThroughput, ROUNDS, verdict } from './support/measure.js';
import { inParallel, STORES, withServers } from './support/servers.js';
import { wrk } from './support/wrk.js';

const LEASES = 200;
const VALUE = 'v'.repeat(64);

/** The same work in both APIs, for one lease and its key. Grants come last, since they fill the store. */
const TWINS = {
  keepalive: (id) => [
    { path: `/v1/leases/${id}/keepalive` },
    { path: '/v3/lease/keepalive', body: { ID: id } },
  ],
  // Reading a body is most of the difference above, and this native call has one too.
  'keepalive, against a native batch of one': (id) => [
    { path: '/v1/keepalive', body: { ids: [id] } },
    { path: '/v3/lease/keepalive', body: { ID: id } },
  ],
  put: (id) => [
    { method: 'PUT', path: `/v1/keys/${id}`, body: { value: VALUE, lease: id } },
    { path: '/v3/kv/put', body: { key: base64(id), value: base64(VALUE), lease: id } },
  ],
  get: (id) => [
    { method: 'GET', path: `/v1/keys/${id}` },
    { path: '/v3/kv/range', body: { key: base64(id) } },
  ],
  grant: () => [
    { path: '/v1/leases', body: { ttlMs: 3_600_000 } },
    { path: '/v3/lease/grant', body: { TTL: 3600 } },
  ],
};

/** With ten comparisons, half the usual rounds of half the usual length make about a minute. */
const halved = (amount: number) => Math.ceil(amount / 2);

export async function run() {
  for (const store of ['memory', 'redis']) {
    await withServers({ gateway: STORES[store] }, async ({ gateway: { url, pids, grant } }) => {
      const ids = await inParallel(LEASES, () => grant(3_600_000));
      for (const [call, twins] of Object.entries(TWINS)) {
        const contestant = (side) => {
          const requests = ids.map((id) => twins(id)[side]);
          const load = wrk(url, requests);
          return { pids, load: (seconds) => load(halved(seconds)) };
        };
        const contestants = { native: contestant(0), etcd: contestant(1) };
        const result = await compareThroughput(
          `etcd's dialect: ${call}, ${store}`,
          contestants,
          halved(ROUNDS),
        );
        verdict('cost, times the native call', result.ratio('native', 'etcd'), { atMost: 1.3 });
      }
    });
  }
}
