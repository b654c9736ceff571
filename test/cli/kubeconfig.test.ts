import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { leasehold } from '../support/cli.js';
import { scratchFolder } from '../support/processes.js';

describe.concurrent('leasehold kubeconfig', () => {
  test('gives each gateway a context, embeds the authority, and keeps the token text', async () => {
    const pem = '-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n';
    const caFile = join(scratchFolder(), 'ca.pem');
    writeFileSync(caFile, pem);
    const args = ['kubeconfig', '--url', 'https://127.0.0.1:1/,https://[::1]:2/base/', '--ca', caFile];
    const { stdout, stderr } = await leasehold(args, { env: { LEASEHOLD_TOKEN: 'a"\nexec: #\u2028' } })
      .finished;
    expect(stderr).toBe('');
    expect(stdout.match(/server: .*/g)).toEqual([
      'server: "https://127.0.0.1:1"',
      'server: "https://[::1]:2/base"',
    ]);
    expect(stdout).toContain('cluster: leasehold-2\n');
    expect(stdout).toContain(`certificate-authority-data: "${btoa(pem)}"`);
    expect(stdout).toContain(String.raw`token: "a\"\nexec: #\U00002028"`);
  });

  test('warns that a token is not sent over http', async () => {
    const { code, stderr } = await leasehold(['kubeconfig', '--url', 'http://127.0.0.1:1', '--token', 't'])
      .finished;
    expect([code, stderr]).toEqual([0, expect.stringContaining('only over https')]);
  });

  test('reads a list of gateways as every other command does', async () => {
    const url = 'http://127.0.0.1:1, http://127.0.0.1:1/,';
    const { stdout } = await leasehold(['kubeconfig', '--url', url]).finished;
    expect(stdout.match(/server: .*/g)).toEqual(['server: "http://127.0.0.1:1"']);
  });

  test('prints nothing for what is no URL', async () => {
    const { code, stdout, stderr } = await leasehold(['kubeconfig', '--url', 'localhost:1']).finished;
    expect([code === 0, stdout, stderr]).toEqual([false, '', expect.stringContaining("not a gateway's URL")]);
  });
});
