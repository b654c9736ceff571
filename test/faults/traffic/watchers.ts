import { Leasehold } from '../../../src/client/index.js';
import { now } from '../history.js';
import { persist } from './calls.js';

/** Two hear everything, each from a gateway of its own at first. The third keeps leaving and catching up. */
export const WATCHERS = {
  'first watcher': { prefix: '', gateway: 0 },
  'second watcher': { prefix: '', gateway: 1 },
  'restless watcher': { prefix: 'register/', gateway: 0, leaves: 0.05 },
};

/** Lists, and then watches from the list's revision with the real client. */
export function watch(actor, { prefix, gateway, leaves = 0 }) {
  const { name, urls, history, random, signal, rest } = actor;
  const client = new Leasehold({ url: gateway === 0 ? urls.toSorted() : urls.toSorted().reverse() });
  const watcher = { name, prefix, after: undefined, events: [] };
  history.watchers.push(watcher);
  let cursor: string | undefined;

  return persist(actor, async () => {
    watcher.after ??= (await client.api.GET('/v1/keys', { signal })).data.revision;
    for await (const event of client.watch({ prefix, after: cursor ?? watcher.after, signal })) {
      const { id, type, subject, data: { value, cause } = {} } = event;
      watcher.events.push({
        id,
        type,
        subject,
        value,
        cause,
        revision: Number(event.revision),
        received: now(),
      });
      cursor = event.cursor;
      if (random.chance(leaves)) break;
    }
    await rest(random.between(0, 500));
  });
}
