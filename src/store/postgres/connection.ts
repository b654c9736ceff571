import pg from 'pg';
import { deferred } from '../../deferred.js';
import { codeOf, UnconfirmedCommit } from './errors.js';
import type { Target } from './url.js';

/** PostgreSQL had not begun to commit: it ended the session while it waited for the statement, or the role lacks a right. */
const NOT_COMMITTED = ['25P03', '42501'];
const WARNING_CLASS = '01';

/**
 * One connection, on which every query has a deadline. Close it after any error.
 *
 * It keeps no settings or prepared statements between transactions, so it works through a pooler. Queries are plain
 * text, with no parameters: only then does PostgreSQL's idle timeout also cover a query that has half arrived.
 */
export class Connection {
  readonly #client: pg.Client;
  #failure: Error | undefined;
  #warning: string | undefined;

  static async open(target: Target, timeoutMs: number): Promise<Connection> {
    const connection = new Connection(target, timeoutMs);
    try {
      await connection.#inTime(connection.#client.connect());
      return connection;
    } catch (error) {
      connection.close();
      if (!target.tlsIsOptional || !/does not support SSL/.test((error as Error).message)) throw error;
      const config = { ...target.config, ssl: false };
      return Connection.open({ ...target, config, tlsIsOptional: false }, timeoutMs);
    }
  }

  private constructor(
    readonly target: Target,
    readonly timeoutMs: number,
  ) {
    this.#client = new pg.Client({ ...target.config, pipeline: true });
    this.#client.on('error', (error) => {
      this.#failure ??= error;
    });
    this.#client.on('notice', ({ code, message }) => {
      if (code?.startsWith(WARNING_CLASS)) this.#warning = message;
    });
  }

  /** The SQL that begins a transaction. PostgreSQL ends it if the gateway is silent for `idleMs`, or stops reading. */
  begin(isolation: 'READ COMMITTED' | 'REPEATABLE READ', idleMs = this.timeoutMs): string {
    return `BEGIN ISOLATION LEVEL ${isolation};
      SET LOCAL idle_in_transaction_session_timeout = ${idleMs};
      SET LOCAL tcp_user_timeout = ${Math.max(idleMs, this.timeoutMs)};
      SET LOCAL lock_timeout = ${Math.ceil(this.timeoutMs * 0.8)}`;
  }

  /** Runs statements in one round trip, and gives the rows of each. */
  async queryAll(sql: string): Promise<unknown[][]> {
    if (this.#failure) throw this.#failure;
    const results: pg.QueryResult | pg.QueryResult[] = await this.#inTime(this.#client.query(sql));
    return [results].flat().map(({ rows }) => rows);
  }

  /** Gives the rows of the last statement. */
  async query<Row>(sql: string): Promise<Row[]> {
    return (await this.queryAll(sql)).at(-1) as Row[];
  }

  /** Sends each statement without waiting for the one before. Each has its own deadline, from the answer before it. */
  async pipeline(statements: string[]): Promise<void> {
    if (this.#failure) throw this.#failure;
    const replies = statements.map((sql) => this.#client.query(sql));
    // After one has failed, nobody waits for the rest.
    void Promise.allSettled(replies);
    for (const reply of replies) await this.#inTime(reply);
  }

  /** Runs a transaction's last statement, and commits. Any error but `UnconfirmedCommit` means that it did not. */
  async commit(sql: string): Promise<void> {
    if (this.#failure) throw this.#failure;
    this.#warning = undefined;
    await this.query(`${sql}; COMMIT`).catch((error: Error) => {
      throw NOT_COMMITTED.includes(codeOf(error)) ? error : new UnconfirmedCommit(error.message);
    });
    // When the wait for a standby is cancelled, PostgreSQL reports success, and only warns.
    if (this.#warning) throw new UnconfirmedCommit(this.#warning);
  }

  close(): void {
    void this.#client.end();
    // The server may never answer the goodbye.
    this.#client.connection.stream.destroy();
  }

  #inTime<T>(reply: Promise<T>): Promise<T> {
    const { promise, resolve, reject } = deferred<T>();
    const giveUp = () => reject(new Error(`no answer within ${this.timeoutMs} ms`));
    // If it was this process that stalled, the reply is waiting in the socket, and is read before the immediate runs.
    const timer = setTimeout(() => setImmediate(giveUp), this.timeoutMs);
    reply.then(resolve, reject).finally(() => clearTimeout(timer));
    return promise;
  }
}
