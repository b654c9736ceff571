import { Verdict } from './verdict.js';

/**
 * Judges what a bystander recorded beside a load. The guarantee is about stalls of a second. A slow machine stalls by
 * itself, so tests give a longer `stallMs`: shorter leases may then be lost, and probes may fail for the difference.
 */
export function nobodysWorkCostsALease(
  { leases, writes, probes, resets },
  { stallMs = 1000, refusals = [], mayBeUnready = false } = {},
) {
  const allowed = ['ok', 'overloaded', ...refusals];
  const passesAfter = ({ received }) => probes.find((next) => next.sent >= received && next.outcome === 'ok');
  const failsForMs = (probe) => (passesAfter(probe)?.sent ?? probes.at(-1).received) - probe.sent;
  return new Verdict()
    .rule(
      'leases',
      leases.filter(({ ttlMs }) => ttlMs >= stallMs),
      ({ lost }) => lost && 'a lease was lost',
    )
    .rule('writes', writes, ({ outcome }) => !allowed.includes(outcome) && 'a write failed')
    .rule(
      'watched writes',
      writes.filter(({ outcome }) => outcome === 'ok'),
      ({ watchLagMs }) => watchLagMs > stallMs && 'the watch fell behind',
    )
    .rule('watches', [{ resets }], () => resets.length > 0 && 'the watch was reset')
    .rule(
      'probes',
      probes,
      (probe) =>
        probe.outcome !== 'ok' &&
        !(mayBeUnready && passesAfter(probe)) &&
        failsForMs(probe) >= stallMs - 1000 &&
        'a probe failed',
    );
}
