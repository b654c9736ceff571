import { isIP } from 'node:net';
import type { onRequestHookHandler } from 'fastify';
import { quote, Refusal } from '../core/errors.js';

export interface GuardOptions {
  /** Browser origins, besides the gateway's own, that may call it; `*` for any. */
  allowOrigins?: readonly string[];
  /** Host names, besides `localhost` and IP addresses, that it answers to; `*` for any. */
  allowHosts?: readonly string[];
  /** The address that others should use for the gateway. By default, the one that each request used. */
  publicUrl?: string;
}

/**
 * Keeps web pages away from a gateway that trusts its network: one from another origin is refused by its
 * Origin header, and one that re-points its own name at the gateway (DNS rebinding) by its Host header.
 */
export function guard(options: GuardOptions, tokensRequired: boolean): onRequestHookHandler {
  const { allowOrigins = [], allowHosts = [], publicUrl } = options;
  const hosts = new Set(['localhost', ...allowHosts.map((host) => hostName(host))]);
  const origins = new Set(allowOrigins);
  if (publicUrl !== undefined) {
    const { host, origin } = new URL(publicUrl);
    hosts.add(hostName(host));
    origins.add(origin);
  }
  // A rebinding page has no token to send.
  const anyHost = tokensRequired || hosts.has('*');
  let lastGoodHost: string | undefined;

  return (request, _reply, done) => {
    const { host } = request;
    if (!anyHost && host !== lastGoodHost && !request.routeOptions.config.probe) {
      const name = hostName(host);
      if (!hosts.has(name) && !isIP(name)) {
        return done(
          new Refusal('host_not_allowed', `host ${quote(name)} is not allowed; add it with --allow-host`),
        );
      }
      lastGoodHost = host;
    }
    const { origin } = request.headers;
    if (
      origin === undefined ||
      origins.has(origin) ||
      origins.has('*') ||
      origin.replace(/^https?:\/\//, '') === host
    ) {
      return done();
    }
    done(
      new Refusal('origin_not_allowed', `origin ${quote(origin)} is not allowed; add it with --allow-origin`),
    );
  };
}

function hostName(host: string): string {
  return host
    .toLowerCase()
    .replace(/:\d+$/, '')
    .replace(/^\[(.*)\]$/, '$1');
}
