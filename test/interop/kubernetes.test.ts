import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { TOKENS, writeTokens } from '../support/access.js';
import { leasehold } from '../support/cli.js';
import { onBothStores, testGateway } from '../support/gateway.js';
import { namespaceOn } from '../support/kubernetes.js';
import { launch, needProgram, needTool, scratchFolder, until } from '../support/processes.js';

const manifest = (name, holder, extra = '') => `apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: ${name}
${extra}spec:
  holderIdentity: ${holder}
  leaseDurationSeconds: 15
`;

onBothStores('real Kubernetes clients', (gateway, kind) => {
  const home = scratchFolder();
  const kubeconfig = join(home, 'kubeconfig');
  const env = { HOME: home, KUBECONFIG: kubeconfig };

  beforeAll(async () => {
    const { stdout, stderr } = await leasehold(['kubeconfig', '--url', gateway.url]).finished;
    // With an empty kubeconfig, the clients would fall back on a server that is not this test's.
    expect(stdout, stderr).toContain(gateway.url);
    writeFileSync(kubeconfig, stdout);
  });

  function start(args: string[], input = '') {
    const process = launch(needTool('kubernetes', 'kubectl'), args, { env });
    process.child.stdin.end(input);
    return process;
  }

  /** Runs kubectl, which must succeed with no warning, and gives what it printed. */
  async function kubectl(line: string, input = '') {
    const { code, stdout, stderr } = await start(line.split(' '), input).finished;
    expect({ line, code, stderr }).toEqual({ line, code: 0, stderr: '' });
    return stdout;
  }

  async function refused(line: string, input = '') {
    const { code, stderr } = await start(line.split(' '), input).finished;
    expect(code).toBe(1);
    return stderr;
  }

  test('kubectl creates, gets, watches, applies, patches, labels and deletes', async () => {
    expect(await kubectl('create -f -', manifest('first', 'alice'))).toContain('first created');
    expect(await kubectl('get leases')).toMatch(/NAME +HOLDER +AGE\nfirst +alice +\d+s\n/);
    const watch = start(['get', 'leases', '-w']);
    onTestFinished(() => watch.stop());
    await watch.printed(/first +alice/);

    const owner = '  ownerReferences: [{apiVersion: v1, kind: Pod, name: p, uid: u1}]\n';
    expect(await kubectl('apply -f -', manifest('second', 'bob', owner))).toContain('created');
    expect(await kubectl('apply -f -', manifest('second', 'bob', owner))).toContain('unchanged');
    expect(await kubectl('apply -f -', manifest('second', 'bea', owner.replace('u1', 'u2')))).toContain(
      'configured',
    );
    expect(await kubectl('get lease second -o jsonpath={.metadata.ownerReferences[*].uid}')).toBe('u2');
    await watch.printed(/second +bea/);

    await kubectl('patch lease first -p {"spec":{"holderIdentity":"amy"}}');
    await kubectl('patch lease first --type merge -p {"spec":{"leaseTransitions":1}}');
    await kubectl(
      'patch lease first --type json -p [{"op":"replace","path":"/spec/leaseDurationSeconds","value":9}]',
    );
    await kubectl('label lease first tier=gold');
    expect(JSON.parse(await kubectl('get leases -A -l tier=gold -o json')).items).toMatchObject([
      { spec: { holderIdentity: 'amy', leaseTransitions: 1, leaseDurationSeconds: 9 } },
    ]);
    expect(await kubectl('get leases --chunk-size 1 --sort-by .spec.holderIdentity')).toMatch(/amy.*\n.*bea/);

    expect(await kubectl('delete lease first')).toContain('deleted');
    await kubectl('delete leases --all');
    expect(await namespaceOn(gateway, 'default').names()).toEqual([]);
  });

  test('kubectl shows why something is refused', async () => {
    const misspelt = manifest('a', 'x').replace('holderIdentity', 'holder');
    expect(await refused('create -f -', misspelt)).toContain('unknown field "spec.holder"');
    expect(await refused('get lease gone -n elsewhere')).toContain(
      'leases.coordination.k8s.io "gone" not found',
    );
    expect(await refused('apply --server-side -f -', manifest('a', 'x'))).toContain(
      'support server-side apply',
    );
    expect(await refused('create -f -', manifest('a', 'x', '  finalizers: [example.com/keep]\n'))).toContain(
      'does not support finalizers',
    );
  });

  test("over https, kubectl trusts the kubeconfig's authority and sends its token", async () => {
    const tls = { cert: join(home, 'cert.pem'), key: join(home, 'key.pem') };
    const request = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
    execFileSync(needProgram('openssl'), [...request.split(' '), '-keyout', tls.key, '-out', tls.cert], {
      stdio: 'pipe',
    });
    const { url } = await testGateway(kind, { tls, tokensFile: writeTokens() });
    async function as(role: string) {
      const { stdout, stderr } = await leasehold([
        'kubeconfig',
        '--url',
        url,
        '--ca',
        tls.cert,
        '--token',
        TOKENS[role],
      ]).finished;
      expect(stdout, stderr).toContain(url);
      writeFileSync(join(home, role), stdout);
      return `--kubeconfig=${join(home, role)}`;
    }
    const [reader, writer] = [await as('read'), await as('write')];

    await kubectl(`${writer} create -f -`, manifest('guarded', 'alice'));
    const watch = start([reader, 'get', 'leases', '-w']);
    onTestFinished(() => watch.stop());
    await watch.printed(/guarded +alice/);
    expect(await refused(`${reader} delete lease guarded`)).toContain('(Forbidden)');
    await kubectl(`${writer} patch lease guarded -p {"spec":{"holderIdentity":"bob"}}`);
    await watch.printed(/guarded +bob/);
  });

  test('of two controller managers exactly one leads, and the other takes over after a kill', async () => {
    const args = [
      `--kubeconfig=${kubeconfig}`,
      '--controllers=',
      '--secure-port=0',
      '--leader-elect-lease-duration=6s',
      '--leader-elect-renew-deadline=5s',
      '--leader-elect-retry-period=500ms',
    ];
    const managers = [1, 2].map(() =>
      launch(needTool('kubernetes', 'kube-controller-manager'), args, { env }),
    );
    onTestFinished(() => Promise.all(managers.map((manager) => manager.stop())));
    const leaders = () => managers.filter(({ stderr }) => /successfully acquired lease/i.test(stderr));
    const spec = async () =>
      (await namespaceOn(gateway, 'kube-system').get('kube-controller-manager')).body.spec;
    const heldForMs = ({ acquireTime, renewTime }) => Date.parse(renewTime) - Date.parse(acquireTime);

    await Promise.all(managers.map((manager) => manager.printed(/attempting to acquire/i, 60_000)));
    // Longer than the lease, and than the 10 s after which a winner that finds no /healthz exits.
    await until(async () => heldForMs(await spec()) > 12_000, 'a leader to keep renewing', 60_000);
    expect(leaders()).toHaveLength(1);
    const before = await spec();
    expect(before.leaseTransitions).toBe(0);

    await leaders()[0].stop();
    await until(() => leaders().length === 2, 'the other to take over', 60_000);
    const after = await spec();
    expect(after.holderIdentity).not.toBe(before.holderIdentity);
    expect(after.leaseTransitions).toBe(1);
  });
});
