import {
  acknowledgedWrites,
  callsOf,
  groups,
  indexBy,
  neighbours,
  stretches,
  succeeded,
  withHighestBefore,
} from '../history.js';
import { Verdict } from './verdict.js';

const revisionOf = (call) => call.revision ?? 0;

/** Between losses, revisions put all calls in one order that agrees with real time. */
export function oneOrder(history) {
  const writes = acknowledgedWrites(history);
  const keyCalls = callsOf(history, 'put', 'get').filter(
    (call) => succeeded(call) || call.outcome === 'key_not_found',
  );
  const perKey = stretches(history, keyCalls).flatMap((calls) => groups(calls, ({ key }) => key));
  const putsOf = indexBy(callsOf(history, 'put'), ({ value }) => value);

  return new Verdict()
    .rule(
      'revisions',
      groups(writes, revisionOf),
      (sharers) => sharers.length > 1 && 'two writes share a revision',
    )
    .rule(
      'writes after a write',
      stretches(history, writes).flatMap((calls) => withHighestBefore(calls, revisionOf)),
      ([earlier, write]) => write.revision <= earlier.revision && 'a later write has a lower revision',
    )
    .rule(
      'reads after a write or read',
      perKey
        .flatMap((calls) => withHighestBefore(calls, revisionOf))
        .filter(([, { kind }]) => kind === 'get'),
      ([earlier, read]) => revisionOf(read) < revisionOf(earlier) && 'a read is stale',
    )
    .rule('values read', callsOf(history, 'get').filter(succeeded), (read) => {
      const [write] = putsOf.get(read.value) ?? [];
      if (write?.key !== read.key || write.sent > read.received)
        return 'a read found what nobody had written';
      return succeeded(write) && write.revision !== read.revision && 'a value was read at the wrong revision';
    })
    .rule(
      'compare-and-swaps',
      perKey.flatMap(swapsWithPredecessors),
      ([before, swap]) =>
        revisionOf(before) > swap.ifRevision && 'a swap overwrote a revision it had not seen',
    );
}

/** Pairs each swap of one key with the latest state that is known to have come before it. */
function swapsWithPredecessors(calls) {
  const isPut = ({ kind }) => Number(kind === 'put');
  // A write comes before the reads that found it.
  const inOrder = calls.toSorted((a, b) => revisionOf(a) - revisionOf(b) || isPut(b) - isPut(a));
  return neighbours(inOrder).filter(([, call]) => call.ifRevision !== undefined);
}
