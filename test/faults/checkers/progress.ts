import { succeeded } from '../history.js';
import { CONTENDERS, LOCKS } from '../traffic/locks.js';
import { UNITS } from '../traffic/units.js';
import { Verdict } from './verdict.js';

/** After the last fault, every client is served, and an abandoned lease still runs out. */
export function progress(history) {
  const since = history.calmAt;
  const granted = new Set(
    after(history.calls, since)
      .filter(({ kind }) => kind === 'grant')
      .map(({ lease }) => lease),
  );
  const isExpiry = ({ type, subject }) => type === 'lease.expired' && granted.has(subject);
  const needs = [
    ...basicNeeds(history, since),
    ...Object.keys(CONTENDERS).map((name) => ({
      need: `a lock for ${name}`,
      met: after(history.beliefs, since).some(({ client }) => client === name),
    })),
    { need: 'an expiry', met: history.watchers.some(({ events }) => events.some(isExpiry)) },
  ];
  return new Verdict().rule('needs', needs, ({ met }) => !met && 'no progress');
}

/** What must happen again before the next fault, so that each fault strikes a system that is at work. */
export const unservedSince = (history, since: number) =>
  basicNeeds(history, since)
    .filter(({ met }) => !met)
    .map(({ need }) => need);

function basicNeeds(history, since: number) {
  const writes = after(history.calls, since).filter((call) => call.kind === 'put' && succeeded(call));
  const values = new Set(writes.map(({ value }) => value));
  const gateways = new Set(history.calls.map(({ gateway }) => gateway));
  const beliefs = after(history.beliefs, since);
  const ticks = after(history.ticks, since);
  return [
    ...LOCKS.map((name) => ({ need: `a grant of ${name}`, met: beliefs.some(({ lock }) => lock === name) })),
    ...[...gateways].map((url) => ({
      need: `a write through ${url}`,
      met: writes.some(({ gateway }) => gateway === url),
    })),
    ...history.watchers.map(({ name, events }) => ({
      need: `news for the ${name}`,
      met: events.findLast(({ value }) => values.has(value)) !== undefined,
    })),
    ...Object.keys(UNITS).map((name) => ({
      need: `${name} running`,
      met: ticks.some(({ unit }) => unit === name),
    })),
  ];
}

/** Spans are recorded in the order in which they began. */
const after = (spans, since: number) => spans.slice(spans.findLastIndex(({ sent }) => sent <= since) + 1);
