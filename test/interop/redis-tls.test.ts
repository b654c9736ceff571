import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { freePort, needProgram, scratchFolder } from '../support/processes.js';
import { startRedis } from '../support/redis.js';
import { forThisTest, openForThisTest, put } from '../support/redis-store.js';

function selfSigned(name: string) {
  const folder = scratchFolder();
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=redis';
  const args = [...request.split(' '), '-addext', `subjectAltName=${name}`, '-keyout', key, '-out', cert];
  execFileSync(needProgram('openssl'), args, { stdio: 'pipe' });
  return { cert, key, ca: readFileSync(cert, 'utf8') };
}

async function startTlsRedis(name: string) {
  const { cert, key, ca } = selfSigned(name);
  const port = await freePort();
  const tls = [
    '--tls-port',
    `${port}`,
    '--tls-cert-file',
    cert,
    '--tls-key-file',
    key,
    '--tls-auth-clients',
    'no',
  ];
  await forThisTest(startRedis(tls));
  return { url: `rediss://127.0.0.1:${port}`, ca };
}

test('the store writes and follows over TLS', async () => {
  const { url, ca } = await startTlsRedis('IP:127.0.0.1');
  const store = await openForThisTest(url, { ca });
  const { revision } = await put(store, 'first');
  expect(await store.follow(revision)).toEqual([]);
  const following = store.follow(revision);
  await put(store, 'second');
  expect(await following).toMatchObject([{ revision: revision + 1 }]);
});

test('a certificate from an unknown authority, or for another name, is refused', async () => {
  const { url, ca } = await startTlsRedis('DNS:elsewhere.example');
  await expect(openForThisTest(url)).rejects.toThrow(/TLS with Redis at .* failed: self.signed/);
  await expect(openForThisTest(url, { ca })).rejects.toThrow(/TLS with Redis at .* does not match/);
});
