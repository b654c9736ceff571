import { now } from '../../client/time.js';
import { following } from '../changes.js';
import { flag, parseDuration } from '../flags.js';
import type { Session } from '../menu.js';
import { formatDuration, MAX_SHOWN, someOf } from '../text.js';
import { commonPrefix } from './names.js';
import { readStatuses, type Status } from './reads.js';
import type { Verdict } from './verdicts.js';

/** How long a wait stays silent before it says what it is waiting for. */
const PATIENCE_MS = 2000;

export interface WaitFlags {
  block: boolean;
  timeout: number;
}

export const timeoutFlag = (byDefault = '1m') =>
  flag(
    '--timeout <duration>',
    'fail after waiting this long; the change stays in force',
    parseDuration,
    byDefault,
  );

export const waitFlags = (timeout?: string) => [flag('--no-block', 'do not wait'), timeoutFlag(timeout)];

interface Wait {
  judge(status: Status): Verdict;
  timeoutMs: number;
  /** How long a unit must stay as it is, with no new report, before it counts. */
  stayMs?: number;
  /** Whether one failure ends the wait for all. */
  failFast?: boolean;
  onReached(status: Status, verdict: Verdict): void;
}

interface Sighting {
  status: Status;
  verdict: Verdict;
  /** When its reports last changed. */
  since: number;
}

/** Waits until each unit has reached its goal or failed. Unless all reach it, this throws, saying why. */
export function waitForUnits(session: Session, names: readonly string[], wait: Wait): Promise<void> {
  const { client, out } = session;
  const { judge, timeoutMs, stayMs = 0, failFast } = wait;
  const open = new Map<string, Sighting | undefined>(names.map((name) => [name, undefined]));
  const interest = {
    topics: ['units'],
    prefix: commonPrefix(names),
    matters: ({ subject }: { subject: string }) => open.has(subject),
  };

  return following(client, interest, async (changes) => {
    const deadline = now() + timeoutMs + stayMs;
    const failures: string[] = [];
    let remarkAt = now() + PATIENCE_MS;
    let hasChanged = (_name: string) => true;
    for (;;) {
      // A stay ends on a fresh read: silence alone could be a broken stream.
      const time = now();
      const stale = [...open].filter(([name, seen]) => hasChanged(name) || time >= endOfStay(seen, stayMs));
      for (const status of await readStatuses(
        client,
        stale.map(([name]) => name),
      )) {
        const { name } = status.unit;
        const before = open.get(name);
        const since = before && reportsOf(before.status) === reportsOf(status) ? before.since : now();
        const verdict = judge(status);
        open.set(name, { status, verdict, since });
        if (verdict.is === 'pending' || (verdict.is === 'reached' && stayMs > 0 && time < since + stayMs))
          continue;
        open.delete(name);
        if (verdict.is === 'failed') failures.push(`${name} ${verdict.text}`);
        else wait.onReached(status, verdict);
      }

      const waiting = [...open.values()].flatMap((seen) => seen ?? []);
      if (failures.length > 0 && (failFast || open.size === 0)) throw new Error(someOf(failures, '; '));
      if (open.size === 0) return;
      if (time >= deadline) {
        const reasons = [...failures, ...(await whyPending(session, waiting))];
        throw new Error(`gave up after ${formatDuration(timeoutMs)}: ${someOf(reasons, '; ')}`);
      }
      if (now() >= remarkAt) {
        remarkAt = Number.POSITIVE_INFINITY;
        const reasons = await whyPending(
          session,
          waiting.filter(({ verdict }) => verdict.is === 'pending'),
        );
        if (reasons.length > 0) out.note(`waiting: ${someOf(reasons, '; ')}`);
      }
      const wakeAt = waiting.reduce((soonest, seen) => Math.min(soonest, endOfStay(seen, stayMs)), remarkAt);
      hasChanged = await changes.next(Math.min(wakeAt, deadline));
    }
  });
}

const endOfStay = (seen: Sighting | undefined, stayMs: number) =>
  seen?.verdict.is === 'reached' ? seen.since + stayMs : Number.POSITIVE_INFINITY;

const reportsOf = ({ states }: Status) => states.map(({ revision }) => revision).join();

/** Only the gateway knows why a unit is on no machine. It is asked about as many as will be shown. */
function whyPending({ client }: Session, waiting: readonly Sighting[]): Promise<string[]> {
  return Promise.all(
    waiting.map(async ({ status: { unit, machineIds }, verdict }, index) => {
      const { name } = unit;
      if (verdict.is === 'reached') return `${name} has not stayed ${verdict.text} for long enough`;
      if (machineIds.length > 0 || index >= MAX_SHOWN) return `${name} ${verdict.text}`;
      return (await client.api.GET('/v1/units/{name}/explain', { params: { path: { name } } })).data.summary;
    }),
  );
}
