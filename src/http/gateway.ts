import type { AddressInfo } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Logger, pino } from 'pino';
import { type CoreOptions, createCore } from '../core/index.js';
import type { Store } from '../store/contract.js';
import { type AppOptions, buildApp } from './app.js';
import type { App } from './route.js';
import { type StreamOptions, Streams } from './streams.js';

/** After the drain, how long requests in flight have to finish. */
const CLOSE_WITHIN_MS = 3500;

export interface GatewayOptions extends CoreOptions, AppOptions, StreamOptions {
  /** The gateway closes it when it closes. */
  store: Store;
  /** Default 127.0.0.1. */
  host?: string;
  /** Default 7420; 0 takes any free port. */
  port?: number;
  /** Allows listening beyond loopback with no tokens. */
  insecure?: boolean;
  /** On closing, how long to fail readiness while still serving. Default 0. */
  drainMs?: number;
  /** Default: no log. */
  log?: Logger;
}

export interface Gateway {
  url: string;
  /** Fails readiness, drains, answers what is in flight, ends streams, and closes the store. */
  close(): Promise<void>;
}

export async function startGateway(options: GatewayOptions): Promise<Gateway> {
  const { store, host = '127.0.0.1', port = 7420, drainMs = 0, log = pino({ enabled: false }) } = options;
  if (!isLoopback(host) && !options.insecure) {
    throw new Error(
      `anyone who can reach ${host} could run commands on every agent: give --tokens-file, or --insecure`,
    );
  }
  const core = createCore(store, log, options);
  const streams = new Streams(options);
  const app = await buildApp(core, streams, options);
  await app.listen({ host, port, listenTextResolver: (address) => `listening on ${address}` });
  core.start();

  async function close() {
    core.health.draining = true;
    await sleep(drainMs);
    const resigned = core.resign();
    streams.close();
    await closeInTime(app, resigned);
    await core.close();
  }

  let closing: Promise<void> | undefined;
  const bound = (app.server.address() as AddressInfo).port;
  return {
    url: `http://${host.includes(':') ? `[${host}]` : host}:${bound}`,
    close: () => (closing ??= close()),
  };
}

async function closeInTime(app: App, resigned: Promise<void>): Promise<void> {
  // A connection that is busy now would otherwise stay open, idle, once it has its answer.
  const closeIdle = setInterval(() => app.server.closeIdleConnections(), 20);
  await Promise.race([
    Promise.all([app.close(), resigned]),
    sleep(CLOSE_WITHIN_MS, undefined, { ref: false }),
  ]);
  clearInterval(closeIdle);
  app.server.closeAllConnections();
}

function isLoopback(host: string): boolean {
  return host === 'localhost' || host === '::1' || /^127(\.\d+){3}$/.test(host);
}
