import { Http2ServerRequest } from 'node:http2';
import type { FastifyReply, FastifyRequest, onRequestHookHandler } from 'fastify';
import { Refusal } from '../core/errors.js';

export const BODY_TIMEOUT_MS = 30_000;
/** Time for the refusal to leave before the connection is cut. */
const LINGER_MS = 1000;

/** Bounds how long a body may take. Node's own limit covers neither HTTP/2 nor a route that needs longer. */
export function bodyDeadline(timeoutMs = BODY_TIMEOUT_MS): onRequestHookHandler {
  return (request, reply, done) => {
    if (hasBody(request)) {
      // HTTP/2 need not announce a body in any header, and Fastify would then ignore it.
      if (request.headers['content-length'] === undefined) request.headers['transfer-encoding'] ??= 'chunked';
      const limitMs = request.routeOptions.config.bodyTimeoutMs ?? timeoutMs;
      const timer = setTimeout(giveUp, limitMs, request, reply, limitMs).unref();
      request.raw.on('close', () => clearTimeout(timer));
    }
    done();
  };
}

function hasBody({ raw, headers }: FastifyRequest): boolean {
  if (raw instanceof Http2ServerRequest) return !raw.stream.endAfterHeaders;
  return (headers['content-length'] ?? '0') !== '0' || headers['transfer-encoding'] !== undefined;
}

function giveUp({ raw }: FastifyRequest, reply: FastifyReply, limitMs: number): void {
  if (raw.complete || (raw instanceof Http2ServerRequest && raw.stream.state.remoteClose)) return;
  if (!reply.sent && !reply.raw.headersSent) {
    if (raw.httpVersionMajor === 1) reply.header('connection', 'close');
    reply.send(new Refusal('request_timeout', `the body did not arrive within the limit of ${limitMs} ms`));
  }
  // Under HTTP/2 this socket stands for the one stream.
  const { socket } = raw;
  setTimeout(() => socket.destroy(), LINGER_MS).unref();
}
