import type { FastifyReply, FastifyRequest, onRequestHookHandler } from 'fastify';
import { Refusal } from '../core/errors.js';
import type { Access } from './access/index.js';
import { toProblem } from './errors.js';
import { Overload, type OverloadLimits } from './overload.js';
import type { Role } from './route.js';
import { frame, RETRY_MS } from './sse.js';

/** Each reply is held in memory until those before it have been read. */
const MAX_PIPELINED = 32;

export interface AdmissionOptions {
  /** Requests a second for each token, besides essential ones. Default: no limit. */
  rateLimit?: number;
  /** For tests, which cannot afford a real overload. */
  overload?: Partial<OverloadLimits>;
}

/** Lets a request in, or not, before its body is read: by its token, its token's rate and the load. */
export function admission(access: Access | undefined, options: AdmissionOptions): onRequestHookHandler {
  const { rateLimit } = options;
  const overload = new Overload(options.overload);

  const pipelined = new WeakMap<object, number>();

  /** Node gives a response its socket only when its turn to be sent has come. */
  function pipelinesTooMany(socket: object, response: FastifyReply['raw']): boolean {
    if (response.socket !== null) return false;
    const count = (change: number) => pipelined.set(socket, (pipelined.get(socket) ?? 0) + change);
    count(1);
    response.once('close', () => count(-1));
    return (pipelined.get(socket) ?? 0) > MAX_PIPELINED;
  }

  function tooMuch({ caller, socket }: FastifyRequest, reply: FastifyReply): Refusal | undefined {
    if (pipelinesTooMany(socket, reply.raw))
      return new Refusal(
        'overloaded',
        `the connection is over its limit of ${MAX_PIPELINED} pipelined requests`,
      );
    if (rateLimit !== undefined && caller?.spend(rateLimit) === false)
      return new Refusal('rate_limited', `the token is over its limit of ${rateLimit} requests a second`);
    if (overload.sheds())
      return new Refusal('overloaded', 'this gateway is overloaded, and serves renewals first; try again');
    return undefined;
  }

  return (request, reply, done) => {
    const { config, url } = request.routeOptions;
    // A route that declares no role is closed to all but admins. Any token may learn that there is no route.
    const role = config.role ?? (url === undefined ? 'read' : 'admin');
    if (access && role !== 'open') {
      const caller = access.identify(request, config.sse === true && request.method === 'GET');
      if (caller instanceof Refusal) return done(caller);
      request.caller = caller;
      if (!caller.may(role)) return done(forbidden(role, caller.token.role));
      caller.track(reply.raw);
    }
    const refusal = config.essential ? undefined : tooMuch(request, reply);
    if (!refusal) {
      if (role === 'admin') audit(request, reply);
      return done();
    }
    if (config.sse && request.headers.accept?.includes('text/event-stream')) refuseInStream(reply, refusal);
    else done(refusal);
  };
}

const forbidden = (needed: Role, held: Role) =>
  new Refusal('forbidden', `this needs the role ${needed}, and the token has the role ${held}`);

/** EventSource never retries after an error status. */
function refuseInStream(reply: FastifyReply, refusal: Refusal): void {
  reply
    .type('text/event-stream')
    .header('cache-control', 'no-store')
    .send(`retry: ${RETRY_MS}\n${frame('error', toProblem(refusal))}`);
}

/** Logs who did it, once the outcome is known. A caller who hangs up first leaves a line with no status. */
function audit(request: FastifyRequest, reply: FastifyReply): void {
  const { token: _discoveryToken, ...params } = request.params as Record<string, string>;
  const line = {
    reqId: request.id,
    who: request.caller?.token.name ?? 'anonymous',
    address: request.ip,
    method: request.method,
    route: request.routeOptions.url,
    params,
  };
  reply.raw.once('close', () => {
    request.log.info({ ...line, status: reply.raw.headersSent ? reply.statusCode : undefined }, 'audit');
  });
}
