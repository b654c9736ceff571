import assert from 'node:assert/strict';
import type { Bytes } from '../bytes.js';
import type { Condition, Delete, Grant, LeaseId, LeaseQuery, Put, Relation, Span } from '../contract.js';
import { HistoryLost, StoreError, type StoreErrorCode } from '../errors.js';

/** Takes each character as one byte, so that checks can spell any key: "\xff". */
export const bytes = (text: string) => text as Bytes;

export const span = (key: string, end?: string): Span =>
  end === undefined ? { key: bytes(key) } : { key: bytes(key), end: bytes(end) };

export const ALL_KEYS = span('', '\xff\xff\xff\xff');
export const ALL_LEASES: LeaseQuery = { after: '', before: '~', limit: 20_000 };
export const EVERY_BYTE = bytes(String.fromCharCode(...Array(256).keys()));

/** Names that sort as their numbers do: k000000, k000001 and so on. */
export const numbered = (prefix: string, count: number): string[] =>
  Array.from({ length: count }, (_, index) => prefix + String(index).padStart(6, '0'));

export const put = (key: string, value?: string, options?: Partial<Put>): Put => ({
  op: 'put',
  key: bytes(key),
  ...(value === undefined ? {} : { value: bytes(value) }),
  ...options,
});

export const remove = (key: string, end?: string): Delete => ({ op: 'delete', ...span(key, end) });

export const grant = (id: LeaseId, ttlMs: number, meta = ''): Grant => ({
  op: 'grant',
  id,
  ttlMs,
  meta: bytes(meta),
});

export const countIs = (count: number, where: Span): Condition => ({
  ...where,
  field: 'count',
  is: '=',
  to: count,
});

export const value = (where: Span, is: Relation, to: string): Condition => ({
  ...where,
  field: 'value',
  is,
  to: bytes(to),
});

/** Deep equality, where a property that is `undefined` counts as absent. */
export function same(actual: unknown, expected: unknown, message?: string): void {
  const plain = (data: unknown): unknown => JSON.parse(JSON.stringify({ data })).data;
  assert.deepEqual(plain(actual), plain(expected), message);
}

export function refuses(call: Promise<unknown>, code: StoreErrorCode): Promise<void> {
  const isExpected = (error: unknown) => {
    if (!(error instanceof StoreError)) throw error;
    assert.equal(error.code, code, `expected ${code}, but got ${error.code}: ${error.message}`);
    return true;
  };
  return assert.rejects(call, isExpected, `expected ${code}`);
}

/** Expects a read of the log to be refused, and gives the bounds that the store reports. */
export async function historyLost(read: Promise<unknown>): Promise<{ floor: number; head: number }> {
  try {
    await read;
  } catch (error) {
    if (error instanceof HistoryLost) return { floor: error.floor, head: error.head };
    throw error;
  }
  assert.fail('expected HistoryLost');
}
