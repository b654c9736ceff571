import { rmSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { parseTokens } from '../../../src/http/access/tokens.js';
import { capturedLog, sendRaw, TOKENS, withToken, writeTokens } from '../../support/access.js';
import { testGateway } from '../../support/gateway.js';

describe('the tokens file', () => {
  test('takes comments, names, a byte order mark and CRLF', () => {
    const tokens = parseTokens('\uFEFF# team\r\n\r\n admin\ta#b  Deploy job # since May\r\nread abc');
    expect(tokens.map(({ role, secret, name }) => [role, secret, name])).toEqual([
      ['admin', 'a#b', 'Deploy job'],
      ['read', 'abc', 'read-ba7816bf'],
    ]);
  });

  test.each([
    ['read a\ns3cret admin', 'line 2: it must begin with a role'],
    ['admin', 'line 1: a token must follow'],
    ['admin s3cret\nread s3cret', 'line 2: an earlier line has the same token'],
    ['admin s3creté', 'line 1: a token must be printable ASCII'],
    ['# nothing\n', 'no token'],
  ])('refuses %j without quoting it', (text, reason) => {
    expect(() => parseTokens(text)).toThrow(reason);
    expect(() => parseTokens(text)).not.toThrow('s3cret');
  });
});

test('a token may come bare, or with the scheme in any case', async () => {
  const gateway = await testGateway('memory', { tokensFile: writeTokens() });
  for (const authorization of [TOKENS.agent, `bearer ${TOKENS.agent}`, `Bearer  ${TOKENS.agent}`]) {
    const { body } = await gateway.get('/v1/access', { headers: { authorization } });
    expect(body).toEqual({ role: 'agent', tokensRequired: true });
  }
});

test('each request on a shared connection is judged by its own token', async () => {
  const gateway = await testGateway('memory', { tokensFile: writeTokens() });
  const { admin, agent } = TOKENS;
  const requests = [admin, admin, admin.slice(0, -1), admin + admin, '', agent, admin].map(
    (token) => `DELETE /v1/units/a.service HTTP/1.1\r\nhost: a\r\nauthorization: ${token}\r\n\r\n`,
  );
  const peer = sendRaw(gateway, requests.join(''));
  await expect
    .poll(() => peer.received.match(/(?<=HTTP\/1.1 )\d+/g)?.join())
    .toBe('404,404,401,401,401,403,404');
});

test('without tokens everyone is admin, and tickets still work', async () => {
  const gateway = await testGateway('memory');
  expect((await gateway.get('/v1/access')).body).toEqual({ role: 'admin', tokensRequired: false });
  const { ticket } = (await gateway.post('/v1/tickets')).body;
  await (await gateway.stream(`/v1/events?ticket=${ticket}`)).next('ready');
});

test("a ticket works on any gateway with the token, with that token's role, until it expires", async () => {
  const tokensFile = writeTokens();
  const [first, second] = await Promise.all([1, 2].map(() => testGateway('memory', { tokensFile })));
  const issue = async (body = {}) =>
    (await withToken(first, TOKENS.read).post('/v1/tickets', body)).body.ticket;
  const status = async (ticket) => (await second.get(`/v1/leases/7/keepalive?ticket=${ticket}`)).status;

  const ticket = await issue();
  await (await second.stream(`/v1/events?ticket=${ticket}`)).next('ready');
  expect(await status(ticket)).toBe(403);
  expect(await status(ticket.replace(/\.\d/, '.9'))).toBe(401);
  expect((await withToken(second, ticket).get('/v1/leases')).status).toBe(401);
  const brief = await issue({ ttlMs: 1 });
  await expect.poll(() => status(brief)).toBe(401);
});

test('a reload ends the streams and tickets of removed and demoted tokens, and no others', async () => {
  const tokensFile = writeTokens();
  const gateway = await testGateway('memory', { tokensFile });
  const { ticket } = (await withToken(gateway, TOKENS.write).post('/v1/tickets')).body;
  const [promoted, removed, demoted] = await Promise.all(
    ['read', 'write', 'admin'].map((role) => withToken(gateway, TOKENS[role]).stream('/v1/events')),
  );
  const byTicket = await gateway.stream(`/v1/events?ticket=${ticket}`);

  writeTokens([`write ${TOKENS.read}`, `read ${TOKENS.admin}`, 'write a-brand-new-token'], tokensFile);
  gateway.reload();

  await Promise.all([removed.ended, demoted.ended, byTicket.ended]);
  expect((await gateway.get(`/v1/events?ticket=${ticket}`)).status).toBe(401);
  expect((await withToken(gateway, TOKENS.write).get('/v1/access')).status).toBe(401);
  expect((await withToken(gateway, TOKENS.admin).get('/v1/access')).body.role).toBe('read');
  await withToken(gateway, 'a-brand-new-token').grant();
  await promoted.next('lease.granted');
});

test('a bad, empty or missing file leaves the old tokens in force', async () => {
  const { log, lines } = capturedLog('error');
  const tokensFile = writeTokens();
  const gateway = await testGateway('memory', { tokensFile, log });
  for (const spoil of [
    () => writeTokens(['read x', 'root y'], tokensFile),
    () => writeTokens([], tokensFile),
    () => rmSync(tokensFile),
  ]) {
    spoil();
    gateway.reload();
    expect((await withToken(gateway, TOKENS.read).get('/v1/access')).status).toBe(200);
    expect((await withToken(gateway, 'x').get('/v1/access')).status).toBe(401);
  }
  expect(lines.map(({ msg }) => msg)).toEqual(
    ['line 2', 'no token', 'no such file'].map((reason) => expect.stringContaining(reason)),
  );
});

test('each admin change is logged with who made it, and nothing else is', async () => {
  const { log, lines } = capturedLog('info');
  const admin = withToken(await testGateway('memory', { tokensFile: writeTokens(), log }), TOKENS.admin);
  await admin.post(`/v1/leases/${await admin.grant()}/keepalive`);
  const { headers } = await admin.delete('/v1/units/web.service');
  await admin.put('/v1/health', { status: 'SERVING' });
  await admin.post('/v1/units', { units: [{ name: 'a@1.service' }, { name: 'a@2.service' }] });

  await expect
    .poll(() => lines.filter(({ reqId }) => reqId))
    .toMatchObject([
      {
        msg: 'audit',
        who: 'the admin',
        address: '127.0.0.1',
        method: 'DELETE',
        params: { name: 'web.service' },
        status: 404,
        reqId: headers.get('x-request-id'),
      },
      { msg: 'audit', who: 'the admin', method: 'PUT', route: '/v1/health', status: 200 },
      { msg: 'audit', route: '/v1/units', names: ['a@1.service', 'a@2.service'] },
    ]);
});
