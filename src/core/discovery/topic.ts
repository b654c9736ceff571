import { toJson } from '../../store/bytes.js';
import type { Topic } from '../events/topic.js';
import { clusterId, clusterOf, clusters, members, type Settings, toMember } from './layout.js';

/** The subject is the cluster's id, never its token. A watcher that has the whole token may give it as the prefix. */
export const discoveryTopic: Topic = {
  prefixes: (subjectPrefix) =>
    [clusters, members].flatMap((space) => [
      space.startingWith(subjectPrefix),
      space.key(clusterId(subjectPrefix)),
    ]),
  describe(change) {
    if (change.type !== 'put' && change.type !== 'delete') return undefined;
    const isPut = change.type === 'put';
    const entry = isPut ? change.entry : change.previous;
    const ending = isPut ? {} : { cause: change.cause === 'expired' ? 'expired' : 'deleted' };
    if (clusters.has(entry.key)) {
      const id = clusterOf(entry);
      const data = { id, ...toJson<Settings>(entry.value), ...ending };
      return { type: isPut ? 'discovery.created' : 'discovery.deleted', subject: id, data };
    }
    if (!members.has(entry.key)) return undefined;
    const data = { ...toMember(entry), ...ending };
    return { type: isPut ? 'discovery.joined' : 'discovery.left', subject: clusterOf(entry), data };
  },
};
