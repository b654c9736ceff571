import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { connect } from 'node:http2';
import { get } from 'node:https';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { connect as connectTls } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { TOKENS, writeTokens } from '../support/access.js';
import { leasehold, serve } from '../support/cli.js';
import { testGateway } from '../support/gateway.js';
import { freePort, needProgram, scratchFolder } from '../support/processes.js';
import { startRedis } from '../support/redis.js';

/** A certificate for 127.0.0.1 that is its own authority: the paths of its files, and their contents. */
function selfSigned() {
  const folder = scratchFolder();
  const files = { cert: join(folder, 'cert.pem'), key: join(folder, 'key.pem') };
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test';
  const args = [
    ...request.split(' '),
    '-addext',
    'subjectAltName=IP:127.0.0.1',
    '-keyout',
    files.key,
    '-out',
    files.cert,
  ];
  execFileSync(needProgram('openssl'), args, { stdio: 'pipe' });
  return { files, cert: readFileSync(files.cert), key: readFileSync(files.key) };
}

const own = selfSigned();
const ca = own.cert;

function http2Client(url) {
  const session = connect(url, { ca }).on('error', () => {});
  onTestFinished(() => session.destroy());
  // With no content type or length, which HTTP/2 allows: the body must be read all the same.
  const open = (method, path, headers = {}) =>
    session.request({ ':method': method, ':path': path, ...headers }, { endStream: false });
  async function call(method, path, body = undefined) {
    const stream = open(method, path).end(typeof body === 'object' ? JSON.stringify(body) : body);
    const [headers] = await once(stream, 'response');
    return { status: headers[':status'], text: await text(stream) };
  }
  return { session, open, call, json: async (...args) => JSON.parse((await call(...args)).text) };
}

const http1 = (url, options = {}) =>
  new Promise((resolve, reject) => get(url, { ca, agent: false, ...options }, resolve).on('error', reject));

test('HTTP/2 carries calls and many streams on one connection, beside HTTP/1.1, and both end cleanly', async () => {
  const server = await serve(['--tls-cert', own.files.cert, '--tls-key', own.files.key]);
  onTestFinished(() => server.stop());
  const client = http2Client(server.url);
  const streams = Array.from({ length: 20 }, () => client.session.request({ ':path': '/v1/events' }));
  await Promise.all(streams.map((stream) => once(stream, 'response')));
  const older = await http1(`${server.url}/v1/events`);
  expect(older.httpVersion).toBe('1.1');
  const received = [...streams, older].map((stream) => {
    const seen = { text: '', ended: once(stream, 'end') };
    stream.on('data', (chunk) => {
      seen.text += chunk;
    });
    return seen;
  });

  const [holder, waiter] = await Promise.all(
    [1, 2].map(() => client.json('POST', '/v1/leases', { ttlMs: 60_000 })),
  );
  expect((await client.call('POST', `/v1/leases/${holder.id}/keepalive`)).status).toBe(200);
  await client.call('POST', '/v1/locks/a', { lease: holder.id });
  await expect.poll(() => received.every((seen) => seen.text.includes('lock.acquired'))).toBe(true);
  const waiting = client.json('POST', '/v1/locks/a', { lease: waiter.id, waitMs: 60_000 });
  await expect.poll(async () => (await client.json('GET', '/v1/locks/a')).waiters).toBe(1);

  const goAway = once(client.session, 'goaway');
  expect(await server.stop('SIGTERM')).toBe(0);
  await Promise.all([goAway, ...received.map(({ ended }) => ended)]);
  expect((await waiting).code).toBe('shutting_down');
  expect(server.stderr).toBe('');
});

test('shutting down closes a TLS connection that has sent nothing, and answers HTTP/2 in flight', async () => {
  const gateway = await testGateway('memory', { tls: own.files });
  const silent = connectTls({ host: '127.0.0.1', port: Number(new URL(gateway.url).port), ca });
  await once(silent, 'secureConnect');
  const client = http2Client(gateway.url);
  const busy = client.open('PUT', '/v1/keys/a');
  await client.call('GET', '/livez');
  void gateway.close();
  await Promise.all([once(silent.resume(), 'close'), once(client.session, 'goaway')]);
  expect((await once(busy.end('{"value":""}'), 'response'))[0][':status']).toBe(200);
});

test('HTTP/2 has the same hang-ups, limits and snapshots', async () => {
  const gateway = await testGateway('memory', { tls: own.files, bodyTimeoutMs: 500 });
  const client = http2Client(gateway.url);
  const snapshot = (await client.call('GET', '/v1/snapshot')).text;
  expect((await client.json('PUT', '/v1/snapshot', 'x\n'.repeat(200_000))).code).toBe('invalid_snapshot');
  expect(await client.json('PUT', '/v1/snapshot', snapshot)).toMatchObject({ keys: 0 });

  const left = client.open('GET', '/v1/events').end();
  await once(left, 'response');
  left.destroy();
  await expect
    .poll(async () => (await client.call('GET', '/metrics')).text)
    .toContain('streams_ended_total{cause="left"} 1');

  const slow = client.open('PUT', '/v1/keys/a').on('error', () => {});
  slow.write('{');
  expect((await once(slow, 'response'))[0][':status']).toBe(408);
  await once(slow.resume(), 'close');
  expect((await client.call('GET', '/livez')).status).toBe(200);
});

test('over TLS, slow headers, idle connections and unread replies are cut off', async () => {
  const gateway = await testGateway('memory', {
    tls: own.files,
    headersTimeoutMs: 1000,
    idleTimeoutMs: 1000,
    unreadTimeoutMs: 200,
  });
  const send = (bytes) => {
    const socket = connectTls({ host: '127.0.0.1', port: Number(new URL(gateway.url).port), ca });
    socket.write(bytes);
    return text(socket);
  };
  const client = http2Client(gateway.url);
  await client.call('PUT', '/v1/keys/big', { value: 'x'.repeat(1_000_000) });
  client
    .open('GET', '/v1/keys/big')
    .on('error', () => {})
    .end();

  const [slow, idle] = await Promise.all([
    send('GET /livez HTTP/1.1\r\n'),
    send('GET /livez HTTP/1.1\r\nhost: localhost\r\n\r\n'),
    once(client.session, 'goaway'),
  ]);
  expect([slow, idle]).toEqual([
    expect.stringMatching(/^HTTP\/1.1 408/),
    expect.stringMatching(/^HTTP\/1.1 200/),
  ]);
  const ended = async () =>
    (await text(await http1(`${gateway.url}/metrics`))).match(/^leasehold_http_requests_total.*/gm);
  await expect
    .poll(ended)
    .toContain('leasehold_http_requests_total{method="GET",route="/v1/keys/*",status="200"} 1');
});

test('with a client CA, only its certificates connect', async () => {
  const [known, stranger] = [selfSigned(), selfSigned()];
  const { url } = await testGateway('memory', { tls: { ...own.files, clientCa: known.files.cert } });
  expect((await http1(`${url}/livez`, { cert: known.cert, key: known.key })).statusCode).toBe(200);
  await expect(http1(`${url}/livez`, { cert: stranger.cert, key: stranger.key })).rejects.toThrow();
  await expect(http1(`${url}/livez`)).rejects.toThrow();
});

test('a reload brings in a renewed certificate, but not a broken one', async () => {
  const [first, renewed] = [selfSigned(), selfSigned()];
  const gateway = await testGateway('memory', { tls: first.files });
  const statusTrusting = async ({ cert }) => (await http1(`${gateway.url}/livez`, { ca: cert })).statusCode;

  copyFileSync(renewed.files.cert, first.files.cert);
  gateway.reload();
  expect(await statusTrusting(first)).toBe(200);
  await expect(testGateway('memory', { tls: first.files })).rejects.toThrow('is not the unencrypted PEM key');

  copyFileSync(renewed.files.key, first.files.key);
  gateway.reload();
  expect(await statusTrusting(renewed)).toBe(200);

  writeFileSync(first.files.cert, 'junk');
  await expect(testGateway('memory', { tls: first.files })).rejects.toThrow('holds no PEM certificate');
});

test('a command reaches Redis through the gateway, with TLS on both hops', async () => {
  const { cert, key } = own.files;
  const port = await freePort();
  const redis = await startRedis([
    '--tls-port',
    `${port}`,
    '--tls-cert-file',
    cert,
    '--tls-key-file',
    key,
    '--tls-auth-clients',
    'no',
  ]);
  const server = await serve([
    '--store',
    `rediss://127.0.0.1:${port}`,
    '--redis-ca',
    cert,
    '--tls-cert',
    cert,
    '--tls-key',
    key,
    '--tokens-file',
    writeTokens(),
  ]);
  onTestFinished(() => Promise.all([server.stop(), redis.stop()]));

  const file = join(scratchFolder(), 'backup');
  const env = { LEASEHOLD_URL: server.url, LEASEHOLD_TOKEN: TOKENS.admin, LEASEHOLD_CA: cert };
  for (const verb of ['save', 'restore'])
    expect(await leasehold(['snapshot', verb, file], { env }).finished).toMatchObject({
      code: 0,
      stderr: '',
    });
});
