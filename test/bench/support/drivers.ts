import { request } from 'node:http';
import { Pool } from 'undici';
import { base64 } from '../../support/etcd-client.js';

/** One request, with no stream for its reply, so that the load leaves the cores to the servers. An error reply throws. */
export function exchange(pool: Pool, request): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const chunks = [];
    let status = 0;
    pool.dispatch(request, {
      onRequestStart() {},
      onResponseStart(_, statusCode) {
        status = statusCode;
      },
      onResponseData: (_, chunk) => void chunks.push(chunk),
      onResponseError: (_, error) => reject(error),
      onResponseEnd() {
        const text = Buffer.concat(chunks).toString();
        if (status < 300) resolve(text && JSON.parse(text));
        else reject(new Error(`the run is void: ${request.method} ${request.path} gave ${status} ${text}`));
      },
    });
  });
}

export function caller(url: string, connections = 64) {
  const pool = new Pool(url, { connections, headersTimeout: 0 });
  return (method, path, fields = undefined) =>
    exchange(pool, { method, path, body: fields && JSON.stringify(fields) });
}

/** Opens a stream on a connection of its own. Resolves, with a way to close it, once its first text has come. */
export function listen(url: string, onText = (_text: string) => {}, body = undefined): Promise<() => void> {
  return new Promise((resolve, reject) => {
    const call = request(url, { agent: false, method: body ? 'POST' : 'GET' }, (response) => {
      if (response.statusCode !== 200)
        reject(new Error(`the run is void: a stream gave ${response.statusCode}`));
      response.setEncoding('utf8').on('error', () => {});
      response.once('data', () => resolve(() => call.destroy())).on('data', onText);
    });
    call.on('error', reject).end(body && JSON.stringify(body));
  });
}

/** Calls back with each whole line. */
function lines(onLine) {
  let rest = '';
  return (text: string) => {
    const parts = (rest + text).split('\n');
    rest = parts.pop();
    for (const line of parts) onLine(line);
  };
}

// The same work in each server's own API. `watch` calls back with (key, 'put' or 'delete').

function leaseholdDriver(url: string, call) {
  return {
    grant: async (ttlS) => (await call('POST', '/v1/leases', { ttlMs: ttlS * 1000 })).id,
    renew: (id) => call('POST', `/v1/leases/${id}/keepalive`),
    renewMany: async (ids) => (await call('POST', '/v1/keepalive', { ids })).lost.length,
    put: (key, lease = undefined) => call('PUT', `/v1/keys/${key}`, { value: 'value', lease }),
    async lock(name, lease) {
      const { token } = await call('POST', `/v1/locks/${name}`, { lease, waitMs: 600_000 });
      return () => call('DELETE', `/v1/locks/${name}?token=${token}`);
    },
    watch: (prefix, onChange) =>
      listen(
        `${url}/v1/events?topics=keys&prefix=${prefix}`,
        lines((line) => {
          if (!line.startsWith('data: ')) return;
          const { type, subject } = JSON.parse(line.slice(6));
          if (subject) onChange(subject, type === 'key.put' ? 'put' : 'delete');
        }),
      ),
  };
}

function etcdDriver(url: string, call) {
  return {
    grant: async (TTL) => (await call('POST', '/v3/lease/grant', { TTL })).ID,
    async renew(ID) {
      if (!(await call('POST', '/v3/lease/keepalive', { ID })).result.TTL)
        throw new Error(`the run is void: etcd lost lease ${ID}`);
    },
    async renewMany(ids) {
      let lost = 0;
      // etcd sometimes ends its reply before it has read the whole body, so the rest is sent again.
      for (let rest = ids; rest.length > 0; ) {
        const body = rest.map((ID) => JSON.stringify({ ID })).join('');
        const text = await (await fetch(`${url}/v3/lease/keepalive`, { method: 'POST', body })).text();
        const replies = text.split('\n').filter((line) => line.includes('"result"'));
        lost += replies.filter((reply) => !reply.includes('"TTL"')).length;
        rest = rest.slice(replies.length);
      }
      return lost;
    },
    put: (key, lease = undefined) =>
      call('POST', '/v3/kv/put', { key: base64(key), value: base64('value'), lease }),
    async lock(name, lease) {
      const { key } = await call('POST', '/v3/lock/lock', { name: base64(name), lease });
      return () => call('POST', '/v3/lock/unlock', { key });
    },
    watch: (prefix, onChange) =>
      listen(
        `${url}/v3/watch`,
        lines((line) => {
          for (const { type, kv } of JSON.parse(line).result.events ?? [])
            onChange(Buffer.from(kv.key, 'base64').toString(), type ? 'delete' : 'put');
        }),
        { create_request: { key: base64(prefix), range_end: base64(`${prefix}~`) } },
      ),
  };
}

export function driverFor(name: string, { url }, connections = 64) {
  return (name === 'etcd' ? etcdDriver : leaseholdDriver)(url, caller(url, connections));
}
