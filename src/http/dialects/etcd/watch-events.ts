import type { Notice } from '../../../core/events/subscription.js';
import { serialisedOnce } from '../serialised-once.js';
import { keyOf, keyValue } from './replies.js';

export const eventAlone = serialisedOnce((notice: Notice) => toEvent(notice, false));
export const eventWithPrevious = serialisedOnce((notice: Notice) => toEvent(notice, true));

function toEvent({ change, commit }: Notice, withPrevious: boolean): object {
  if (change.type !== 'put' && change.type !== 'delete') throw new Error('a watch of keys heard of a lease');
  const prev_kv = withPrevious && change.previous ? keyValue(change.previous) : undefined;
  if (change.type === 'put') return { kv: keyValue(change.entry), prev_kv };
  return { type: 'DELETE', kv: { key: keyOf(change.previous), mod_revision: `${commit.revision}` }, prev_kv };
}
