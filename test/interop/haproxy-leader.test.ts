import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { onBothStores } from '../support/gateway.js';
import { lockHelpers } from '../support/locks.js';
import { freePort, launch, needProgram, scratchFolder } from '../support/processes.js';

async function backendNamed(name) {
  const server = createServer((_, response) => response.end(name)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => server.close());
  return server.address().port;
}

onBothStores('HAProxy with a lock as its check', (api) => {
  test('sends traffic to the leader, and follows a failover', async () => {
    const port = await freePort();
    const check = `check addr 127.0.0.1 port ${new URL(api.url).port} inter 100ms rise 1 fall 1`;
    const config = join(scratchFolder(), 'haproxy.cfg');
    writeFileSync(
      config,
      `defaults
         mode http
         timeout connect 5s
         timeout client 5s
         timeout server 5s
       listen primary
         bind 127.0.0.1:${port}
         option httpchk
         http-check send meth GET uri-lf /v1/locks/primary?holder=%[srv_name] ver HTTP/1.1 hdr Host localhost
         server db-1 127.0.0.1:${await backendNamed('db-1')} ${check}
         server db-2 127.0.0.1:${await backendNamed('db-2')} ${check}\n`,
    );
    const locks = lockHelpers(api);
    const leader = await locks.take('primary', { holder: 'db-1' });
    await locks.queue('primary', { holder: 'db-2' });
    const haproxy = launch(needProgram('haproxy'), ['-db', '-f', config]);
    onTestFinished(() => haproxy.stop());

    const answer = async () => (await fetch(`http://127.0.0.1:${port}`)).text();
    const answers = async () => [...new Set(await Promise.all(Array.from({ length: 6 }, answer)))];
    await expect.poll(answers).toEqual(['db-1']);
    await api.delete(`/v1/leases/${leader.lease}`);
    await expect.poll(answers).toEqual(['db-2']);
  });
});
