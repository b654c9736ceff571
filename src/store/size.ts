import type { Change, Commit, Entry } from './contract.js';

/** Roughly what a change costs apart from its keys and values. */
const CHANGE_OVERHEAD_BYTES = 100;

/** Roughly the memory that a commit holds on to. */
export function commitBytes(commit: Commit): number {
  return commit.changes.reduce((bytes, change) => bytes + CHANGE_OVERHEAD_BYTES + payloadBytes(change), 0);
}

function payloadBytes(change: Change): number {
  if (change.type === 'put') return entryBytes(change.entry) + entryBytes(change.previous);
  return change.type === 'delete' ? entryBytes(change.previous) : change.lease.meta.length;
}

function entryBytes(entry: Entry | undefined): number {
  return entry ? entry.key.length + entry.value.length : 0;
}
