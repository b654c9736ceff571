import pg from 'pg';
import type { Revision } from '../contract.js';
import { Connection } from './connection.js';
import { damaged, isLockTimeout, tooSlow } from './errors.js';
import { decode, encode, type Head, type Line, type Position } from './format.js';
import { type Primary, SERVER_START } from './locate.js';
import type { Schema } from './schema.js';

const KiB = 1024;
/** A row of this size still fits in one of PostgreSQL's pages. */
const ROW_BYTES = 8000;
const STATEMENT_BYTES = 256 * KiB;
/** A round trip takes a busy gateway a whole turn, while the others wait for the lock. So it sends this many at once. */
const STATEMENTS_IN_FLIGHT = 16;
/** Small enough to arrive in time over any link. */
export const FIRST_PAGE_BYTES = 32 * KiB;
const PAGE_BYTES = 1024 * KiB;
const HISTORY_PAGE_ROWS = 500;
/** A snapshot keeps old rows from being removed, so a frozen gateway must not keep one for long. */
const SNAPSHOT_IDLE_MS = 10_000;
const TRIM_TIMEOUT_MS = 60_000;

const BODY = "encode(body, 'base64') AS body";

export interface Row {
  at: Position;
  body: Buffer;
}

type RawRow = Record<keyof Row, string>;

interface RawLatest {
  format: number;
  started: string;
  replicated: boolean;
  wall: string;
  waited: string;
  xid: string;
  writer: string | null;
  body: string | null;
}

/** The log, as an open transaction sees it. */
export interface View {
  /** Undefined if the log is empty. */
  latest: Head | undefined;
  /** The first page, from the position that was asked for. */
  rows: Row[];
  page(from: Position): Promise<Row[]>;
}

/** A view with the lock, so that no other gateway can append. */
export interface Turn extends View, Pick<Head, 'wallMs' | 'xid' | 'replicated'> {
  /** `wallMs` was read no sooner than this time on the gateway's own clock. */
  readAt: number;
  /** True if the latest row was not written by a gateway, but copied. */
  isRestored: boolean;
}

/** What a step appends before its head. */
interface StepLines {
  /** Stored with the step's last revision, so that they can be kept for watchers after the others are trimmed. */
  changes: Iterable<Line>;
  others: Iterable<Line>;
}

/** The SQL that reads and writes the log on one primary. All data travels as base64, so none can be read as SQL. */
export class LogTable {
  readonly #connection: Connection;

  constructor(
    readonly primary: Primary,
    private readonly schema: Schema,
  ) {
    this.#connection = primary.connection;
  }

  /**
   * Begins a step. PostgreSQL ends the session, and so frees the lock, if the gateway is silent for `patienceMs`. That is
   * also how long the gateway may go on asking for pages.
   */
  async lock(from: Position, patienceMs: number): Promise<Turn> {
    const sentAt = performance.now();
    // The role's own settings could skip the wait for a standby, or hide the warning that it was cancelled.
    const begin = `${this.#connection.begin('READ COMMITTED', patienceMs)};
      SET LOCAL synchronous_commit = on;
      SET LOCAL client_min_messages = warning;
      LOCK ${this.schema.marker} IN EXCLUSIVE MODE`;
    const [view, raw] = await this.#view(begin, from).catch(async (error) => {
      if (isLockTimeout(error)) await this.#evictFrozen();
      throw error;
    });
    const { wall, waited, xid, writer, replicated } = raw;
    const isRestored = view.latest !== undefined && view.latest.xid !== writer;
    const stopAt = performance.now() + patienceMs;
    const page = (at: Position) => (performance.now() < stopAt ? view.page(at) : Promise.reject(tooSlow()));
    return {
      ...view,
      page,
      wallMs: Number(wall),
      readAt: sentAt + Number(waited),
      xid,
      replicated,
      isRestored,
    };
  }

  /** Begins a long read, which holds up nobody. */
  async snapshot(from: Position): Promise<View> {
    const begin = this.#connection.begin('REPEATABLE READ', SNAPSHOT_IDLE_MS);
    return (await this.#view(begin, from))[0];
  }

  async rollBack(): Promise<void> {
    await this.#connection.query('ROLLBACK');
  }

  /** The latest head. It may not be replicated, so it is only a hint. */
  async peek(): Promise<Head | undefined> {
    const sql = `SELECT ${BODY} FROM ${this.schema.log} ORDER BY at DESC LIMIT 1`;
    return toHead((await this.#connection.query<RawRow>(sql))[0]?.body);
  }

  /** The rows before a position that hold changes above `floor`. */
  async *history(before: Position, floor: Revision): AsyncGenerator<Row[]> {
    for (let after = -1; ; ) {
      const raw = await this.#connection.query<RawRow>(`
        SELECT at, ${BODY} FROM ${this.schema.log}
        WHERE at > ${after} AND at < ${before} AND revision > ${floor} ORDER BY at LIMIT ${HISTORY_PAGE_ROWS}`);
      yield raw.map(toRow);
      if (raw.length < HISTORY_PAGE_ROWS) return;
      after = Number(raw.at(-1)?.at);
    }
  }

  /** Ends a step. A large one goes in several statements, so that PostgreSQL keeps hearing from the gateway. */
  async append(start: Position, { changes, others }: StepLines, summary: Omit<Head, 'at'>): Promise<Head> {
    let [at, sentTo] = [start, start];
    const values: string[] = [];
    const statements: string[] = [];
    const add = (body: Buffer, revision: Revision | null) => {
      values.push(`(${at},${revision},${toSql(body)})`);
      at += body.length;
    };
    const insert = () => `INSERT INTO ${this.schema.log} VALUES ${values.splice(0)}`;
    for (const lines of [changes, others]) {
      for (const body of toBodies(lines)) {
        add(body, lines === changes ? summary.revision : null);
        if (at - sentTo < STATEMENT_BYTES) continue;
        sentTo = at;
        if (statements.push(insert()) === STATEMENTS_IN_FLIGHT)
          await this.#connection.pipeline(statements.splice(0));
      }
    }
    await this.#connection.pipeline(statements);
    const head = { ...summary, at };
    add(Buffer.from(encode(head)), null);
    await this.#connection.commit(insert());
    return head;
  }

  /** Removes the rows that `head` no longer needs. It takes a connection of its own, so that steps go on meanwhile. */
  async trim(head: Head): Promise<void> {
    const { log } = this.schema;
    const connection = await Connection.open(this.#connection.target, TRIM_TIMEOUT_MS);
    try {
      // After a failover, this connection may reach a server that lacks the copy, and still needs those rows.
      await connection.query(`${connection.begin('READ COMMITTED')};
        SET LOCAL synchronous_commit = local;
        DELETE FROM ${log} WHERE at < ${head.copy.keptFrom} AND (revision IS NULL OR revision <= ${head.floor})
          AND EXISTS (SELECT FROM ${log} WHERE at = ${head.at} AND body = ${toSql(Buffer.from(encode(head)))});
        COMMIT`);
      await connection.query(`VACUUM (SKIP_LOCKED) ${log}`);
    } finally {
      connection.close();
    }
  }

  /**
   * If the holder of the lock freezes while it is sent a page, PostgreSQL is stuck in a write, which its idle timeout does
   * not interrupt. Such a session has not begun to commit, and a role may end its own sessions.
   */
  async #evictFrozen(): Promise<void> {
    await this.#connection.query(`ROLLBACK;
      SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
      WHERE datname = current_database() AND relation = ${pg.escapeLiteral(this.schema.marker)}::regclass
        AND mode = 'ExclusiveLock' AND granted AND wait_event = 'ClientWrite'`);
  }

  async #view(begin: string, from: Position): Promise<[View, RawLatest]> {
    const { marker, log } = this.schema;
    const select = (at: Position, pageBytes = PAGE_BYTES) =>
      `SELECT at, ${BODY} FROM ${log} WHERE at >= ${at} AND at < ${at + pageBytes} ORDER BY at`;
    const results = await this.#connection.queryAll(`
      ${begin};
      ${select(from, FIRST_PAGE_BYTES)};
      SELECT format, ${SERVER_START} AS started, current_setting('synchronous_standby_names') <> '' AS replicated,
        extract(epoch FROM clock_timestamp() - statement_timestamp()) * 1000 AS waited,
        extract(epoch FROM clock_timestamp()) * 1000 AS wall,
        pg_current_xact_id()::xid AS xid, writer, ${BODY}
      FROM ${marker} LEFT JOIN (SELECT xmin AS writer, body FROM ${log} ORDER BY at DESC LIMIT 1) latest ON true`);
    const [rows, [raw]] = results.slice(-2) as [RawRow[], [RawLatest]];
    this.schema.checkFormat(raw?.format);
    // A pooler can move a connection to another server, which must first be checked like any other.
    if (raw.started !== this.primary.server.started) throw new Error('the server has changed');
    const page = async (at: Position) => (await this.#connection.query<RawRow>(select(at))).map(toRow);
    return [{ latest: toHead(raw.body), rows: rows.map(toRow), page }, raw];
  }
}

const toSql = (body: Buffer) => `decode('${body.toString('base64')}','base64')`;

const toRow = ({ at, body }: RawRow): Row => ({ at: Number(at), body: Buffer.from(body, 'base64') });

function toHead(body: string | null | undefined): Head | undefined {
  if (!body) return undefined;
  const line = decode(Buffer.from(body, 'base64').toString());
  if (line.type !== 'head') throw damaged('the last step is incomplete');
  return line;
}

function* toBodies(lines: Iterable<Line>): Generator<Buffer> {
  let text = '';
  for (const line of lines) {
    text += encode(line);
    if (text.length < STATEMENT_BYTES) continue;
    yield* cut(Buffer.from(text));
    text = '';
  }
  yield* cut(Buffer.from(text));
}

function* cut(bytes: Buffer): Generator<Buffer> {
  for (let offset = 0; offset < bytes.length; offset += ROW_BYTES)
    yield bytes.subarray(offset, offset + ROW_BYTES);
}
