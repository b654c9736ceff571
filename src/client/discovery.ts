import { isPassing, LeaseholdError } from './errors.js';
import { backoffMs, checkDuration, now, pause, waitMsUntil } from './time.js';
import { type Call, jsonCall, readJson, segment, type Transport } from './transport.js';

const DEFAULT_MAX_BACKOFF_MS = 30_000;
/** A wait is answered as soon as the cluster is complete; this only sets how late its progress may be. */
const PROGRESS_MS = 1000;

export interface Member {
  id: string;
  name: string;
  urls: string[];
}

export interface Cluster {
  size: number;
  complete: boolean;
  /** In the order they joined. */
  members: Member[];
  /** `name=url,…`, once complete. */
  initialCluster?: string;
}

export interface JoinOptions {
  /** How long to wait for the others, and for a gateway, before failing with `timeout`. Default: for ever. */
  waitMs?: number;
  /** The cap on the pause between tries. Default 30 s. */
  maxBackoffMs?: number;
  signal?: AbortSignal;
  /** Called whenever the number of members changes. */
  onProgress?: (cluster: Cluster) => void;
  /** Called when a gateway fails, with the pause before the next try. */
  onRetry?: (error: LeaseholdError, delayMs: number) => void;
}

/** Lets the members of a new cluster find each other. */
export class Discovery {
  constructor(private readonly transport: Transport) {}

  /** Makes a token for a cluster of `size` members. Choosing it here is what makes this safe to repeat. */
  async create({
    token = randomToken(),
    signal,
    ...settings
  }: {
    size: number;
    token?: string;
    ttlMs?: number;
    signal?: AbortSignal;
  }): Promise<{ token: string; url: string; size: number }> {
    const call = jsonCall('POST', '/v1/discovery', { ...settings, token });
    return readJson(await this.transport.send({ ...call, signal }));
  }

  /** The cluster as it is, once it is complete or `waitMs` has passed. */
  async get(token: string, { waitMs = 0, signal }: { waitMs?: number; signal?: AbortSignal } = {}) {
    const deadline = now() + checkDuration('waitMs', waitMs);
    for (;;) {
      const call = lookUp(token, Math.min(waitMsUntil(deadline), 60_000));
      const cluster = readJson<Cluster>(await this.transport.send({ ...call, signal }));
      if (cluster.complete || now() >= deadline) return cluster;
    }
  }

  /** Joins, and resolves once the cluster is complete. A member's id is its name unless given. */
  async join(
    token: string,
    { name, id = name, urls }: { name: string; id?: string; urls: readonly string[] },
    options: JoinOptions = {},
  ): Promise<Cluster> {
    const { waitMs = Number.POSITIVE_INFINITY, onProgress } = options;
    const deadline = now() + checkDuration('waitMs', waitMs);
    const path = `/v1/discovery/${segment(token)}/members/${segment(id)}`;
    await this.#persist(() => jsonCall('PUT', path, { name, urls }), deadline, options);

    for (let reported: number | undefined; ; ) {
      const nextWaitMs = () => (reported === undefined ? 0 : Math.min(waitMsUntil(deadline), PROGRESS_MS));
      const reply = await this.#persist(() => lookUp(token, nextWaitMs()), deadline, options);
      const cluster = readJson<Cluster>(reply);
      const { length } = cluster.members;
      if (length !== reported) onProgress?.(cluster);
      reported = length;
      if (cluster.complete) return cluster;
      if (now() >= deadline) {
        throw new LeaseholdError(
          'timeout',
          `only ${length} of ${cluster.size} members joined in ${waitMs} ms`,
        );
      }
    }
  }

  /** Members often boot before the gateways do, so a passing fault ends nothing until the deadline. */
  async #persist(next: () => Call, deadline: number, options: JoinOptions) {
    const { signal, onRetry, maxBackoffMs: maxMs = DEFAULT_MAX_BACKOFF_MS } = options;
    const { gateways, timeoutMs } = this.transport;
    for (let tries = 1; ; tries++) {
      try {
        return await this.transport.attempt({ ...next(), signal, timeoutMs: PROGRESS_MS + timeoutMs });
      } catch (error) {
        if (signal?.aborted || !isPassing(error)) throw error;
        if (tries % gateways.length !== 0) continue;
        if (now() >= deadline) throw error;
        const backoff = backoffMs(tries / gateways.length - 1, { firstMs: 250, maxMs });
        const delayMs = Math.ceil(Math.min(backoff, deadline - now()));
        onRetry?.(error, delayMs);
        await pause(delayMs, signal);
      }
    }
  }
}

const lookUp = (token: string, waitMs: number): Call => ({
  method: 'GET',
  path: `/v1/discovery/${segment(token)}?waitMs=${waitMs}`,
});

function randomToken(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, '0')).join('');
}
