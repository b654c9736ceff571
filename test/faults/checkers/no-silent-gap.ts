import { acknowledgedWrites, changesHeard, epochsSeen, neighbours } from '../history.js';
import { Verdict } from './verdict.js';

/** Between resets, a watcher hears in order of every change that was acknowledged, or that another heard of. */
export function noSilentGap(history) {
  const runs = history.watchers.flatMap(unbrokenRuns);
  const epochs = epochsSeen(history);
  const acknowledged = acknowledgedWrites(history).map(({ kind, key, lease, revision }) =>
    kind === 'put'
      ? { type: 'key.put', subject: key, revision }
      : { type: 'lease.granted', subject: lease, revision },
  );
  const owed = (changes) =>
    runs.flatMap(({ watcher, prefix, after, last, events }) => {
      const heard = new Set(events.map(nameOf));
      // The run's last revision may have been cut short.
      return changes
        .filter(({ subject, revision }) => after < revision && revision < last && subject.startsWith(prefix))
        .map((change) => ({ watcher, change, heard: heard.has(nameOf(change)) }));
    });
  const missed = ({ heard }) => !heard && 'a watcher missed a change';

  return new Verdict()
    .rule('acknowledged changes', owed(acknowledged), missed)
    .rule('changes that any watcher heard', owed(changesHeard(history)), missed)
    .rule(
      'events after an event',
      runs.flatMap(({ after, events }) => neighbours([{ id: `${after}.Infinity` }, ...events])),
      ([earlier, later]) => !follows(later.id, earlier.id) && 'an event came twice or out of order',
    )
    .rule(
      'runs between resets',
      runs.map(({ watcher, after, last }) => ({ watcher, after, last })),
      ({ after, last }) =>
        epochs.some((epoch) => after < epoch && epoch <= last) && 'an epoch came with no reset',
    )
    .count(
      'resets',
      history.watchers.flatMap(({ events }) => events.filter(({ type }) => type === 'reset')),
    );
}

const nameOf = ({ revision, type, subject }) => `${revision} ${type} ${subject}`;

/** An event's id is its revision, and its place within that. */
function follows(id: string, earlierId: string) {
  const [[revision, place], [earlierRevision, earlierPlace]] = [id, earlierId].map((text) =>
    text.split('.').map(Number),
  );
  return revision > earlierRevision || (revision === earlierRevision && place > earlierPlace);
}

/** Cuts a watcher's events at each reset. A run claims to hold all that came `after` one revision, up to `last`. */
function unbrokenRuns({ name, prefix, after, events }) {
  const runFrom = (after: number) => ({ watcher: name, prefix, after, last: after, events: [] });
  const runs = [runFrom(after)];
  for (const event of events) {
    if (event.type === 'reset') runs.push(runFrom(event.revision));
    else Object.assign(runs.at(-1), { last: event.revision }).events.push(event);
  }
  return runs;
}
