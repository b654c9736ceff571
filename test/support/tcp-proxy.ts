import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { freePort } from './processes.js';

/** A loopback proxy to a loopback port, which can lose, hold or alter what passes through it. */
export async function startProxy(targetPort: number) {
  const sockets = new Set<Socket>();
  let doomed: { pattern: RegExp; how: string; done: () => void } | undefined;
  let held: (() => void)[] | undefined;

  const pass = (deliver: () => void) => (held ? held.push(deliver) : deliver());

  function relay(client: Socket) {
    const server = connect(proxy.targetPort, '127.0.0.1');
    let loss: typeof doomed;
    for (const [socket, other] of [
      [client, server],
      [server, client],
    ]) {
      sockets.add(socket.setNoDelay());
      socket.on('error', () => {});
      socket.on('close', () => {
        sockets.delete(socket);
        pass(() => other.end());
      });
    }
    client.on('data', (chunk) => {
      if (doomed?.pattern.test(chunk.toString('latin1'))) [loss, doomed] = [doomed, undefined];
      pass(() => server.write(chunk));
    });
    server.on('data', (chunk) => {
      if (!loss) return void pass(() => client.write(proxy.rewrite(chunk.toString('latin1')), 'latin1'));
      if (loss.how === 'cut') client.destroy();
      loss.done();
    });
  }

  const listener = createServer(relay);
  const port = await freePort();
  const proxy = {
    port,
    /** Where new connections go. */
    targetPort,
    /** Applied to each chunk of replies, as Latin-1 text. */
    rewrite: (reply: string) => reply,
    /**
     * Lets the next request that matches through, and loses every reply on its connection from then on:
     * by cutting it, or in silence. Resolves once a reply has been lost.
     */
    dropReplyTo(pattern: RegExp, how: 'cut' | 'silence' = 'cut') {
      return new Promise<void>((done) => {
        doomed = { pattern, how, done };
      });
    },
    /** Holds all traffic, both ways, as a partition does. */
    stall() {
      held ??= [];
    },
    /** Delivers what was held, even the requests of clients that have given up. */
    resume() {
      const deliveries = held ?? [];
      held = undefined;
      for (const deliver of deliveries) deliver();
    },
    /** Breaks every open connection, and forgets what was held. */
    cut() {
      if (held) held = [];
      for (const socket of sockets) socket.destroy();
    },
    async stop() {
      listener.close();
      proxy.cut();
      await once(listener, 'close');
    },
  };
  await once(listener.listen(port, '127.0.0.1'), 'listening');
  return proxy;
}
