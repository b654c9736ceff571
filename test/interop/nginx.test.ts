import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { onBothStores } from '../support/gateway.js';
import { httpClient } from '../support/http.js';
import { freePort, launch, needProgram, scratchFolder, until } from '../support/processes.js';

async function behindNginx(url) {
  const [port, folder] = [await freePort(), scratchFolder()];
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map(
    (kind) => `${kind}_temp_path ${folder};`,
  );
  writeFileSync(
    join(folder, 'nginx.conf'),
    `daemon off; master_process off; pid nginx.pid; events {}
     http { access_log off; ${temporary.join(' ')} server { listen 127.0.0.1:${port}; location / { proxy_pass ${url}; } } }`,
  );
  const nginx = launch(needProgram('nginx'), ['-p', folder, '-c', 'nginx.conf', '-e', 'stderr']);
  onTestFinished(() => nginx.stop());
  const proxied = httpClient(`http://127.0.0.1:${port}`);
  await until(
    () => proxied.get('/livez'),
    () => `nginx to start: ${nginx.stderr}`,
  );
  return proxied;
}

onBothStores('behind nginx with its default buffering', (api) => {
  // Were they buffered, these few small events would never fill a buffer, and so never arrive.
  test('each event arrives by itself', async () => {
    const proxied = await behindNginx(api.url);
    const events = await proxied.stream('/v1/events');
    expect((await events.next()).event).toBe('ready');
    const lease = await proxied.grant();
    expect((await events.next()).event).toBe('lease.granted');
    const keepalive = await proxied.stream(`/v1/leases/${lease}/keepalive`);
    expect((await keepalive.next()).event).toBe('renewed');
  });
});
