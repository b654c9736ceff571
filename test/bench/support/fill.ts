import { connect } from 'node:net';

/**
 * Sends `count` requests, each `request(index)` as [method, path, body], pipelined over a few connections:
 * an ordinary client would take longer to fill a gateway than the gateway does. Any error reply throws.
 */
export async function fill(url: string, count: number, request, { connections = 8, depth = 25 } = {}) {
  const { port, hostname } = new URL(url);
  let next = 0;
  const text = (index) => {
    const [method, path, fields] = request(index);
    const body = JSON.stringify(fields);
    return `${method} ${path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
  };
  const pipeline = () =>
    new Promise<void>((resolve, reject) => {
      const socket = connect(Number(port), hostname).setEncoding('latin1').on('error', reject);
      let [unanswered, rest] = [0, ''];
      const sendMore = () => {
        unanswered = Math.min(depth, count - next);
        if (unanswered === 0) return socket.end(resolve);
        socket.write(Array.from({ length: unanswered }, () => text(next++)).join(''));
      };
      socket.on('data', (chunk) => {
        const replies = rest + chunk;
        if (/HTTP\/1\.1 [^2]/.test(replies))
          return reject(new Error(`the run is void: ${replies.slice(-400)}`));
        unanswered -= replies.split('HTTP/1.1 2').length - 1;
        rest = replies.slice(-9);
        if (unanswered === 0 && !socket.writableEnded) sendMore();
      });
      sendMore();
    });
  await Promise.all(Array.from({ length: connections }, pipeline));
}

/** A 19-digit id like a random one, spread over the whole range. */
export const leaseIdOf = (index: number) =>
  `${1_000_000_000 + ((index * 2_654_435_761) % 4_294_967_296)}${100_000_000 + index}`;
