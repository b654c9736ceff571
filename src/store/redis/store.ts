import type { Bytes } from '../bytes.js';
import type {
  Commit,
  Header,
  LeaseChange,
  LeaseId,
  LeaseQuery,
  Op,
  Renewal,
  Revision,
  Status,
  Store,
  StoreOptions,
  Txn,
  TxnResult,
} from '../contract.js';
import { StoreError } from '../errors.js';
import { checkTxnSize } from '../limits.js';
import { Batcher, type Effect } from './batcher.js';
import { Follower, type LogPage } from './follower.js';
import type { Link } from './link.js';
import {
  type Answer,
  type Answers,
  type RawCommit,
  type RawLiveLease,
  type RawTxnResult,
  toCommit,
  toLiveLease,
  toResult,
} from './replies.js';
import type { Keys } from './script.js';
import { Stepper } from './stepper.js';

/** Enough to keep Redis busy while replies travel; few enough that a renewal never queues behind much. */
const MAX_BATCHES_IN_FLIGHT = 4;

/** Latin-1 would cut such a character down to some other byte, perhaps a quote, and spoil its whole batch. */
const WIDE = /[\u0100-\uffff]/;
/** JSON.stringify writes half a surrogate pair as an escape, which cjson refuses. */
const LONE_SURROGATE = /(?<!\\)(?:\\\\)*\\ud/;

export interface Replication {
  minReplicas: number;
  waitMs: number;
}

export class RedisStore implements Store {
  readonly kind = 'redis';
  readonly #stepper: Stepper;
  readonly #follower: Follower;
  readonly #batcher: Batcher;
  /** Takes the calls that may change something. It is `#batcher` unless they must wait for replicas. */
  readonly #writer: Batcher;

  constructor(
    private readonly link: Link,
    keys: Keys,
    private readonly replication: Replication,
    options: StoreOptions,
  ) {
    this.#stepper = new Stepper(link, keys, options);
    this.#follower = new Follower(link, keys.log, (after) => this.#logPage(after));
    this.#batcher = new Batcher(
      async (calls, mayAdd) => this.#stepper.run(link.main(), calls, mayAdd),
      MAX_BATCHES_IN_FLIGHT,
    );
    this.#writer =
      replication.minReplicas === 0
        ? this.#batcher
        : new Batcher((calls, mayAdd) => this.#runReplicated(calls, mayAdd), 1);
  }

  async step(): Promise<Status> {
    type Result = [leaseCount: number, nextDueMicros: number | null, sinceLossMs: number | null];
    const answer = (await this.#batcher.call('["step"]', 'none', true)) as Answer<Result>;
    const [revision, epoch, [leaseCount, nextDueMicros, sinceLossMs]] = answer;
    const status: Status = { revision, epoch, leaseCount };
    if (nextDueMicros !== null) status.nextDueMs = nextDueMicros / 1000;
    if (sinceLossMs !== null) status.sinceLossMs = sinceLossMs;
    return status;
  }

  async transact(txn: Txn): Promise<Header & TxnResult> {
    checkTxnSize(txn);
    const [only] = txn.ops;
    // The commonest transaction has a short form, which costs Redis a quarter less.
    if (only?.op === 'grant' && txn.ops.length === 1 && !txn.when && !txn.otherwise) {
      const [revision, epoch] = await this.#call('adds', 'grant', only.id, only.ttlMs, only.meta);
      return { succeeded: true, results: [{ op: 'grant' }], revision, epoch };
    }
    const [revision, epoch, [, succeeded, results]] = await this.#call<RawTxnResult>(
      effectOf(txn),
      'transact',
      txn,
    );
    return { succeeded, results: results.map(toResult), revision, epoch };
  }

  renew(ids: readonly LeaseId[]): Promise<Renewal> {
    return ids.some((id) => WIDE.test(id)) ? Promise.reject(notBytes()) : this.#batcher.renew(ids);
  }

  async changeLease(id: LeaseId, change: LeaseChange) {
    const effect = change.meta === undefined ? 'changes' : 'adds';
    const [revision, epoch, lease] = await this.#call<RawLiveLease>(effect, 'changeLease', id, change);
    return { revision, epoch, lease: toLiveLease(lease) };
  }

  async revoke(id: LeaseId): Promise<Header> {
    const [revision, epoch] = await this.#call('changes', 'revoke', id);
    return { revision, epoch };
  }

  async getLease(id: LeaseId, withKeys = false) {
    const [revision, epoch, [lease, keys]] = await this.#call<[RawLiveLease | null, Bytes[]]>(
      'none',
      'getLease',
      id,
      withKeys,
    );
    return lease ? { revision, epoch, lease: toLiveLease(lease), keys } : { revision, epoch, keys };
  }

  async listLeases({ after, before, limit }: LeaseQuery) {
    const query = { after, before, limit: Math.min(limit, Number.MAX_SAFE_INTEGER) };
    const [revision, epoch, [leases, more]] = await this.#call<[RawLiveLease[], boolean]>(
      'none',
      'listLeases',
      query,
    );
    return { revision, epoch, leases: leases.map(toLiveLease), more };
  }

  async changes(after: Revision): Promise<Commit[]> {
    return (await this.#logPage(after)).commits;
  }

  async follow(after: Revision): Promise<Commit[]> {
    const commits = await this.#follower.follow(after);
    this.#stepper.saw(commits.at(-1)?.revision ?? 0);
    return commits;
  }

  async beginEpoch(past: Revision): Promise<Header> {
    const [revision, epoch] = await this.#call('changes', 'beginEpoch', past);
    return { revision, epoch };
  }

  close(): Promise<void> {
    this.#batcher.flush();
    return this.link.close();
  }

  async #logPage(after: Revision): Promise<LogPage> {
    const [head, , commits] = await this.#call<RawCommit[]>('none', 'changes', after);
    return { head, commits: commits.map(toCommit) };
  }

  #call<Result>(effect: Effect, ...methodAndArguments: unknown[]): Promise<Answer<Result>> {
    const json = JSON.stringify(methodAndArguments);
    if (WIDE.test(json) || (json.includes('\\ud') && LONE_SURROGATE.test(json))) throw notBytes();
    return (effect === 'none' ? this.#batcher : this.#writer).call(json, effect) as Promise<Answer<Result>>;
  }

  /**
   * Waits even when the batch changed nothing. A retry that finds its own earlier write in place must
   * not report success while that write is still only on the master.
   */
  async #runReplicated(calls: string, mayAdd: boolean): Promise<Answers> {
    const { minReplicas, waitMs } = this.replication;
    const connection = await this.link.side('replicated');
    const answers = await this.#stepper.run(connection, calls, mayAdd);
    const replicas = await connection.send<number>('wait', [minReplicas, waitMs], waitMs).catch(() => 0);
    if (replicas >= minReplicas) return answers;
    throw new StoreError(
      'outcome_unknown',
      `${replicas} of the ${minReplicas} required Redis replicas confirmed the write; a failover may lose it`,
    );
  }
}

function effectOf({ ops, otherwise }: Txn): Effect {
  let effect: Effect = 'none';
  for (const op of otherwise ? [...ops, ...otherwise] : ops) {
    const own = op.op === 'txn' ? effectOf(op) : EFFECTS[op.op];
    if (own === 'adds') return own;
    if (own === 'changes') effect = own;
  }
  return effect;
}

const EFFECTS: Record<Exclude<Op['op'], 'txn'>, Effect> = {
  put: 'adds',
  grant: 'adds',
  delete: 'changes',
  range: 'none',
  renew: 'none',
};

const notBytes = () => new TypeError('the store takes only byte strings; encode text with fromText');
