import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { testGateway } from '../support/gateway.js';
import { scratchFolder } from '../support/processes.js';
import { openBuiltGateway } from './built-gateway.js';

describe('a built gateway that needs tokens', () => {
  const gateway = {};
  beforeAll(async () => {
    const tokensFile = join(scratchFolder(), 'tokens');
    writeFileSync(tokensFile, 'read a-token-for-this-test\n');
    Object.assign(gateway, await openBuiltGateway('memory', { tokensFile }));
  });
  afterAll(() => gateway.close());

  test('serves the page and all that it names to anyone, but no data', async () => {
    const page = await gateway.get('/ui');
    expect([page.status, page.headers.get('content-type')]).toEqual([200, 'text/html; charset=utf-8']);
    const named = [...page.text.matchAll(/(?:src|href)="([^"]+)"/g)].map(([, path]) => path);
    expect(named).toEqual(['ui/icon.svg', 'ui/app.css', 'ui/app.js']);
    for (const path of named) expect((await gateway.get(`/${path}`)).status).toBe(200);
    expect((await gateway.get('/v1/leases')).status).toBe(401);
  });

  test('allows nothing inline and nothing from elsewhere', async () => {
    const policy = (await gateway.get('/ui')).headers.get('content-security-policy');
    expect(policy).toMatch(/^default-src 'none'; .*frame-ancestors 'none'/);
    const sources = policy.split('; ').flatMap((directive) => directive.split(' ').slice(1));
    expect(new Set(sources)).toEqual(new Set(["'none'", "'self'", "'script'"]));
  });

  test('has browsers check for a newer script, and sends it only if there is one', async () => {
    const { headers } = await gateway.get('/ui/app.js');
    expect(headers.get('cache-control')).toContain('max-age=0');
    const unchanged = { 'if-none-match': headers.get('etag'), 'cache-control': 'max-age=0' };
    expect((await gateway.get('/ui/app.js', { headers: unchanged })).status).toBe(304);
  });

  test.each(['/', '/ui/'])('sends %s on to /ui', async (path) => {
    expect((await fetch(gateway.url + path)).url).toBe(`${gateway.url}/ui`);
  });
});

test('a gateway run from the source starts, and says how to get the dashboard', async () => {
  const { status, body } = await (await testGateway('memory')).get('/ui');
  expect([status, body.detail]).toEqual([404, 'the dashboard is not built; run `npm run build`']);
});
