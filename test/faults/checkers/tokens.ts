import {
  acknowledgedWrites,
  callsOf,
  epochAfter,
  epochsSeen,
  groups,
  neighbours,
  overlap,
  succeeded,
  withHighestBefore,
} from '../history.js';
import { ALLOWANCE_MS, SLEW_MS } from './leases.js';
import { Verdict } from './verdict.js';

/** Tokens and revisions rise even across a loss, which begins an epoch and a quarantine. Fences hold. */
export function tokensNeverGoBack(history) {
  const epochsAround = history.losses.flatMap((loss) => {
    const before = history.calls.findLast(({ epoch, received }) => epoch && received < loss.sent)?.epoch;
    const after = epochAfter(history, loss);
    return before && after ? [{ loss, before, after }] : [];
  });
  const epochs = epochsSeen(history);
  const fenced = callsOf(history, 'put').filter(({ fence }) => fence);

  return new Verdict()
    .rule(
      'grants after a grant',
      groups(history.beliefs, ({ lock }) => lock).flatMap(neighbours),
      ([earlier, later]) => later.token <= earlier.token && 'a token did not rise',
    )
    .rule(
      'writes after a loss',
      withHighestBefore(acknowledgedWrites(history), ({ revision }) => revision).filter(([, write]) =>
        history.losses.some((loss) => loss.sent < write.received),
      ),
      ([earlier, write]) => write.revision <= earlier.revision && 'a revision went back',
    )
    .rule('losses', epochsAround, ({ before, after }) => after <= before && 'a loss began no epoch')
    .rule(
      'first grants after a loss',
      epochsAround
        .map(({ loss, after }) => ({ loss, grant: history.beliefs.find(({ token }) => token > after) }))
        .filter(({ grant }) => grant),
      ({ loss, grant }) => {
        const wait = { sent: loss.sent, received: grant.sent };
        const allowedMs = history.jumps.filter((jump) => overlap(jump, wait)).length * ALLOWANCE_MS + SLEW_MS;
        return wait.received - wait.sent < history.quarantineMs - allowedMs && 'a grant broke the quarantine';
      },
    )
    .rule('fenced writes', fenced.filter(succeeded), (write) => {
      const { lock, token } = write.fence;
      // A grant from an earlier epoch may be among what was lost.
      const from = Math.max(token, ...epochs.filter((epoch) => epoch <= write.revision));
      const isSuccessor = (grant) =>
        grant.lock === lock && from < grant.token && grant.token < write.revision;
      return history.beliefs.some(isSuccessor) && 'a write landed under a stale token';
    })
    .count(
      'writes fenced off',
      fenced.filter(({ outcome }) => outcome === 'fenced'),
    );
}
