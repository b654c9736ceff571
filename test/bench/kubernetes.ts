import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Agent, Pool, request } from 'undici';
import { startEtcd } from '../support/etcd.js';
import { leasesIn, microTime, PROTOBUF, toProtobuf } from '../support/kubernetes.js';
import { freePort, launch, needTool, scratchFolder, until } from '../support/processes.js';
import { exchange } from './support/drivers.js';
import { compareThroughput, verdict } from './support/measure.js';
import { inParallel, leasehold, withServers } from './support/servers.js';

const LEADERS = 64;
const PATH = leasesIn('kube-system');

/** kube-apiserver on a one-member etcd, with its queueing (priority and fairness) out of the way. */
async function kubeApiserver() {
  const etcd = await startEtcd();
  const folder = scratchFolder();
  const port = await freePort();
  const token = randomUUID();
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
  const [keyFile, tokenFile] = [join(folder, 'accounts.key'), join(folder, 'tokens.csv')];
  writeFileSync(keyFile, privateKey.export({ type: 'pkcs1', format: 'pem' }));
  writeFileSync(tokenFile, `${token},bench,bench,system:masters\n`);
  const server = launch(needTool('kubernetes', 'kube-apiserver'), [
    `--etcd-servers=${etcd.url}`,
    `--cert-dir=${folder}`,
    `--secure-port=${port}`,
    '--bind-address=127.0.0.1',
    '--advertise-address=127.0.0.1',
    '--endpoint-reconciler-type=none',
    '--service-cluster-ip-range=10.0.0.0/24',
    '--service-account-issuer=https://127.0.0.1',
    `--service-account-key-file=${keyFile}`,
    `--service-account-signing-key-file=${keyFile}`,
    `--token-auth-file=${tokenFile}`,
    '--enable-priority-and-fairness=false',
  ]);
  const url = `https://127.0.0.1:${port}`;
  const headers = { authorization: `Bearer ${token}` };
  const stop = () => Promise.all([server.stop(), etcd.stop()]);
  const trust = () => ({ ca: readFileSync(join(folder, 'apiserver.crt')) });

  async function isReady() {
    const dispatcher = new Agent({ connect: trust() });
    const ready = request(`${url}/readyz`, { dispatcher, headers }).then(({ body }) => body.text());
    return (await ready.finally(() => dispatcher.close())) === 'ok';
  }
  await until(isReady, () => `kube-apiserver; it printed:\n${server.stderr.slice(-3000)}`, 180_000).catch(
    async (error) => {
      await stop();
      throw error;
    },
  );
  return { url, headers, connect: trust(), pids: [server.pid, etcd.process.pid], stop };
}

/**
 * Leaders that each renew a lease of their own as client-go does: a PUT, in protobuf, of the last reply.
 * Each request needs the one before, so wrk cannot make this load.
 */
async function leaders({ url, headers = {}, connect = undefined, pids }) {
  const pool = new Pool(url, { connections: LEADERS, connect });
  const asClientGo = { ...headers, 'content-type': PROTOBUF, accept: 'application/json' };
  const send = (method, path, lease) =>
    exchange(pool, { method, path, headers: asClientGo, body: toProtobuf(lease) });

  const leases = await inParallel(LEADERS, (index) =>
    send('POST', PATH, {
      metadata: { name: `leader-${index}` },
      spec: { holderIdentity: randomUUID(), leaseDurationSeconds: 15, acquireTime: microTime() },
    }),
  );
  // Every renewal has a time of its own: one that changed nothing would not be written.
  let clock = Date.now();

  async function load(seconds: number) {
    const start = performance.now();
    let operations = 0;
    async function renewUntilTime(index: number) {
      while (performance.now() - start < seconds * 1000) {
        const { metadata, spec } = leases[index];
        const renewal = { metadata, spec: { ...spec, renewTime: microTime(++clock) } };
        leases[index] = await send('PUT', `${PATH}/${metadata.name}`, renewal);
        if (leases[index].metadata.resourceVersion === metadata.resourceVersion) {
          throw new Error(`the run against ${url} is void: a renewal was not written`);
        }
        operations++;
      }
    }
    await inParallel(LEADERS, renewUntilTime, LEADERS);
    return { operations, seconds: (performance.now() - start) / 1000 };
  }
  return { load, pids, close: () => pool.close() };
}

export async function run() {
  const starters = { ours: () => leasehold('durable'), theirs: kubeApiserver };
  await withServers(starters, async ({ ours, theirs }) => {
    const contestants = {
      'Leasehold, Redis with fsync': await leaders(ours),
      'kube-apiserver, etcd': await leaders(theirs),
    };
    const result = await compareThroughput(`Kubernetes lease updates, ${LEADERS} leaders`, contestants);
    verdict('times kube-apiserver', result.ratio(...Object.keys(contestants)), { atLeast: 2 });
    await Promise.all(Object.values(contestants).map(({ close }) => close()));
  });
}
