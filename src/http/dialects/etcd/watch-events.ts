import type { Notice } from '../../../core/events/subscription.js';
import { keyOf, keyValue } from './replies.js';

// A change as the JSON of one of etcd's events, written once however many watches carry it.

export const eventAlone = serialisedOnce(false);
export const eventWithPrevious = serialisedOnce(true);

function serialisedOnce(withPrevious: boolean): (notice: Notice) => string {
  const texts = new WeakMap<Notice, string>();
  return (notice) => {
    let text = texts.get(notice);
    if (text === undefined) {
      text = JSON.stringify(toEvent(notice, withPrevious));
      texts.set(notice, text);
    }
    return text;
  };
}

function toEvent({ change, commit }: Notice, withPrevious: boolean): object {
  if (change.type !== 'put' && change.type !== 'delete') throw new Error('a watch of keys heard of a lease');
  const prev_kv = withPrevious && change.previous ? keyValue(change.previous) : undefined;
  if (change.type === 'put') return { kv: keyValue(change.entry), prev_kv };
  return { type: 'DELETE', kv: { key: keyOf(change.previous), mod_revision: `${commit.revision}` }, prev_kv };
}
