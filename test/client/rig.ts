import { once } from 'node:events';
import { createServer } from 'node:http';
import { onTestFinished } from 'vitest';
import { freePort, until } from '../support/processes.js';
import { startProxy } from '../support/tcp-proxy.js';

/** A faulty way to a gateway, closed with the running test. */
export async function proxyTo(gateway) {
  const proxy = await startProxy(Number(new URL(gateway.url).port));
  onTestFinished(() => proxy.stop());
  return Object.assign(proxy, { url: `http://127.0.0.1:${proxy.port}` });
}

/** A URL at which nothing listens. */
export const deadUrl = async () => `http://127.0.0.1:${await freePort()}`;

/** An HTTP server that is closed with the running test. `requests` lists what it was asked. */
export async function mockServer(handler, create = createServer) {
  const requests = [];
  const server = create((request, response) => {
    requests.push(`${request.method} ${request.url}`);
    handler(request, response);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    server.close();
    server.closeAllConnections();
  });
  const { port } = server.address();
  return { server, port, url: `http://127.0.0.1:${port}`, requests };
}

/** A lease that stops renewing when the test ends. */
export async function testLease(client, ttlMs = 60_000, options = {}) {
  const lease = await client.lease({ ttlMs, ...options });
  onTestFinished(() => lease.abandon());
  return lease;
}

/** A signal that fires when the test ends. */
export function testSignal() {
  const controller = new AbortController();
  onTestFinished(() => controller.abort());
  return controller.signal;
}

/** Resolves with the signal's reason, through its event alone. */
export const fired = (signal) => once(signal, 'abort').then(() => signal.reason);

/** Resolves after so many more renewals, and rejects if the lease is lost first. */
export function renewals(lease, count = 1) {
  return new Promise((resolve, reject) => {
    let left = count;
    lease.onRenewed(() => --left === 0 && resolve());
    if (lease.signal.aborted) reject(lease.signal.reason);
    lease.signal.addEventListener('abort', () => reject(lease.signal.reason));
  });
}

export const lockState = async (gateway, name) => (await gateway.get(`/v1/locks/${name}`)).body;

export const queued = (gateway, name, waiters = 1) =>
  until(async () => (await lockState(gateway, name)).waiters === waiters, `${waiters} to wait for ${name}`);
