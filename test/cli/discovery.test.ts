import { once } from 'node:events';
import { createServer, request } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { onBothStores, testGateway } from '../support/gateway.js';
import { freePort } from '../support/processes.js';
import { inProcess, terminalFor } from '../support/terminal.js';

const joining = (target, name) => `discovery join ${target} --name ${name} --peer-url http://${name}:2380`;

onBothStores('discovery commands', (gateway) => {
  const cli = terminalFor(gateway);

  test('members wait for each other, by URL or by token, and print the same cluster', async () => {
    const url = (await cli.ok('discovery new --size 2')).trim();
    const token = url.split('/').at(-1);
    const first = inProcess(joining(url, 'a'));
    await first.printed(/1 of 2/);
    expect(await cli.ok(`discovery get ${token}`)).toMatch(
      /^1 of 2 .*\n\nID +NAME +URLS\na +a +http:\/\/a:2380\n$/,
    );
    expect(await cli.fails(`discovery get ${token} --wait 10ms`)).toMatch(/only 1 of 2/);

    const cluster = 'a=http://a:2380,b=http://b:2380\n';
    expect(await cli.ok(joining(token, 'b'))).toBe(cluster);
    expect(await first).toMatchObject({
      code: 0,
      stdout: cluster,
      stderr: expect.stringContaining('2 of 2'),
    });
    expect(await cli.ok(`discovery get ${url} --wait 1s`)).toBe(cluster);
    await cli.fails(joining(token, 'c'));
    expect((await cli.rows('discovery list'))[1][1]).toBe('2/2');
    await cli.ok(`discovery delete ${url}`);
    await cli.fails(`discovery get ${url}`);
  });

  test('a member that gave up can be taken out', async () => {
    const { token } = await cli.json('discovery new');
    expect(await cli.fails(`${joining(token, 'a')} --wait 50ms`)).toMatch(/only 1 of 3/);
    await cli.ok(`discovery leave ${token} a`);
    expect((await cli.json(`discovery get ${token}`)).members).toEqual([]);
  });
});

test('join retries until its gateway is up', async () => {
  const port = await freePort();
  const token = 'f'.repeat(32);
  const first = await testGateway('redis', { storeOptions: { prefix: `join-${port}` } });
  await first.post('/v1/discovery', { size: 1, token });
  const member = inProcess(
    `${joining(`http://127.0.0.1:${port}/discovery/${token}`, 'a')} --max-backoff 100ms`,
  );
  await member.printed(/cannot reach .* trying again in \d+ms/);
  await testGateway('redis', { port, storeOptions: { prefix: `join-${port}` } });
  expect(await member).toMatchObject({ code: 0, stdout: 'a=http://a:2380\n' });
});

test('join goes through --proxy, and keeps the access token from the host in a URL', async () => {
  const gateway = await testGateway('memory');
  const { url } = (await gateway.post('/v1/discovery', { size: 1 })).body;
  const seen = [];
  const proxy = createServer((incoming, reply) => {
    const { method, headers } = incoming;
    seen.push([method, headers.authorization]);
    const target = gateway.url + new URL(incoming.url).pathname;
    incoming.pipe(
      request(target, { method, headers }, (answer) =>
        answer.pipe(reply.writeHead(answer.statusCode, answer.headers)),
      ),
    );
  }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  onTestFinished(() => proxy.close().closeAllConnections());

  const { stdout } = await inProcess(
    `${joining(url, 'a')} --token secret --proxy 127.0.0.1:${proxy.address().port}`,
  );
  expect(stdout).toBe('a=http://a:2380\n');
  expect(seen).toEqual([['PUT', undefined]]);
});
