import {
  fromNetwork,
  fromReply,
  invalid,
  isPassing,
  LeaseholdError,
  leavesDoubt,
  unexpectedReply,
} from './errors.js';
import { type Fetch, type NetworkOptions, network } from './network.js';
import { repeatability } from './repeatability.js';
import { Scope } from './signals.js';
import { at, backoffMs, checkDuration, now, pause } from './time.js';

const DEFAULT_URL = 'http://127.0.0.1:7420';
const DEFAULT_TIMEOUT_MS = 10_000;
/** How many times one call goes round the gateways. */
const MAX_ROUNDS = 4;

export interface ClientOptions extends NetworkOptions {
  /** One gateway, or several to fail over between: an array, or comma-separated. */
  url?: string | readonly string[];
  /** A bearer token. */
  token?: string;
  /** The deadline of one call, with its retries but without any wait that it asks for. Default 10 s. */
  timeoutMs?: number;
}

export interface Call {
  method: string;
  /** With its query, if any. */
  path: string;
  body?: BodyInit;
  headers?: HeadersInit;
  signal?: AbortSignal;
  timeoutMs?: number;
  /** Leaves the reply's body to the caller, so the deadline covers only its headers. */
  streamed?: boolean;
}

export interface Reply {
  gateway: string;
  response: Response;
  /** Empty if the call is `streamed`. */
  body: ArrayBuffer;
  /** When the request that got this reply was sent. */
  sentAt: number;
}

/** Carries calls to whichever gateway works. It stays with one until that fails. */
export class Transport {
  readonly gateways: readonly string[];
  readonly timeoutMs: number;
  readonly #token: string | undefined;
  readonly #network: () => Fetch | Promise<Fetch>;
  #index = 0;

  constructor({
    url = DEFAULT_URL,
    token,
    timeoutMs = DEFAULT_TIMEOUT_MS,
    ca,
    cert,
    key,
    proxy,
  }: ClientOptions) {
    this.gateways = parseUrls(url);
    this.timeoutMs = checkDuration('timeoutMs', timeoutMs, 1);
    if (token && !/^[!-~]+$/.test(token)) throw invalid('the token may hold only visible ASCII characters');
    this.#token = token;
    this.#network = network({ ca, cert, key, proxy });
  }

  get gateway(): string {
    return this.gateways[this.#index] as string;
  }

  /** Moves on to the next gateway, unless another call that failed on this one already has. */
  leave(gateway: string): void {
    if (gateway === this.gateway) this.#index = (this.#index + 1) % this.gateways.length;
  }

  /** Makes a call, and repeats it through other gateways for as long as that is safe. */
  async send(call: Call): Promise<Reply> {
    const { repeat, waitMs } = repeatability(call);
    const { length } = this.gateways;
    const timeoutMs = call.timeoutMs ?? this.timeoutMs;
    // A gateway that hangs gets only its share of the time, so that the others get theirs.
    const shareMs = repeat === 'never' ? timeoutMs : timeoutMs / length;
    const deadline = now() + waitMs + timeoutMs;
    let doubt: LeaseholdError | undefined;

    for (let tries = 1; ; tries++) {
      try {
        return await this.attempt({ ...call, timeoutMs: Math.min(waitMs + shareMs, deadline - now()) });
      } catch (error) {
        call.signal?.throwIfAborted();
        // A guard that refuses the repeat may have been tripped by our own first try.
        if (doubt && repeat === 'guarded' && isConflict(error)) throw unknownOutcome(doubt, error);
        if (!isPassing(error)) throw error;
        if (call.method !== 'GET' && leavesDoubt(error)) doubt = error;
        const pauseMs = tries % length === 0 ? backoffMs(tries / length - 1) : 0;
        if ((doubt && repeat === 'never') || tries === length * MAX_ROUNDS || now() + pauseMs >= deadline) {
          throw doubt ? unknownOutcome(doubt) : error;
        }
        if (pauseMs > 0) await pause(pauseMs, call.signal);
      }
    }
  }

  /** One request to one gateway. After a passing fault, later calls go to the next. */
  async attempt(call: Call, gateway = this.gateway): Promise<Reply> {
    const { method, path, body, signal, timeoutMs = this.timeoutMs, streamed } = call;
    const headers = new Headers(call.headers);
    if (this.#token) headers.set('authorization', `Bearer ${this.#token}`);
    const fetch = await this.#network();
    signal?.throwIfAborted();

    const scope = new Scope(signal);
    const sentAt = now();
    const cancelTimeout = at(sentAt + timeoutMs, () => {
      scope.abort(new LeaseholdError('timeout', `${gateway} did not answer in ${Math.round(timeoutMs)} ms`));
    });
    try {
      const response = await fetch(gateway + path, { method, headers, body, signal: scope.signal });
      if (!response.ok) throw fromReply(gateway, response.status, await response.text());
      if (streamed) return { gateway, response, body: new ArrayBuffer(0), sentAt };
      const reply = { gateway, response, body: await response.arrayBuffer(), sentAt };
      scope.unlink();
      return reply;
    } catch (thrown) {
      scope.unlink();
      signal?.throwIfAborted();
      const error = scope.signal.reason ?? thrown;
      const fault = error instanceof LeaseholdError ? error : fromNetwork(gateway, error, method === 'GET');
      if (isPassing(fault)) this.leave(gateway);
      throw fault;
    } finally {
      cancelTimeout();
    }
  }
}

export const jsonCall = (method: string, path: string, body: object): Call => ({
  method,
  path,
  headers: { 'content-type': 'application/json' },
  body: JSON.stringify(body),
});

export function readJson<T>({ gateway, response, body }: Reply): T {
  try {
    return JSON.parse(new TextDecoder().decode(body));
  } catch {
    throw unexpectedReply(gateway, response.status);
  }
}

/** A name as one segment of a path. */
export function segment(name: string): string {
  // URLs resolve these, so the call would go to another resource.
  if (/^\.{0,2}$/.test(name)) throw invalid(`${JSON.stringify(name)} cannot be a name`);
  try {
    return encodeURIComponent(name);
  } catch {
    throw invalid(`${JSON.stringify(name)} is not well-formed Unicode`);
  }
}

const isConflict = (error: unknown) => error instanceof LeaseholdError && [404, 409].includes(error.status);

function unknownOutcome(doubt: LeaseholdError, cause: unknown = doubt): LeaseholdError {
  const { code, message, status, problem } = doubt;
  const warning = code === 'outcome_unknown' ? message : `${message}; the call may have taken effect`;
  return new LeaseholdError('outcome_unknown', warning, { status, problem, cause });
}

function parseUrls(urls: string | readonly string[]): string[] {
  const texts = (typeof urls === 'string' ? urls.split(',') : urls)
    .map((text) => text.trim())
    .filter(Boolean);
  if (texts.length === 0) throw invalid('url names no gateway');
  const gateways = texts.map((text) => {
    if (text.includes('@')) throw invalid("a gateway's URL cannot hold a user or password; give a token");
    if (!/^https?:\/\/[^?#]+$/i.test(text) || !URL.canParse(text)) {
      throw invalid(`${JSON.stringify(text)} is not a gateway's URL, such as ${DEFAULT_URL}`);
    }
    return new URL(text).href.replace(/\/+$/, '');
  });
  return [...new Set(gateways)];
}
