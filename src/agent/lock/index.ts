import { constants } from 'node:os';
import { hasCode } from '../../client/errors.js';
import { type ClientOptions, Leasehold, type Lock } from '../../client/index.js';
import { onAbort } from '../../client/signals.js';
import { Guard, type Outcome, type Task } from '../guard/index.js';
import { describeSystemError } from '../system-error.js';
import { acquire, type LockRequest, PARTING_CALL_MS } from './acquire.js';
import { EXIT } from './exit-codes.js';
import { keepFor } from './keep.js';

/** These end a wait for the lock. Once the command runs, they and the others are passed on to it. */
const ENDING_SIGNALS = ['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM'] as const;
const OTHER_SIGNALS = ['SIGUSR1', 'SIGUSR2', 'SIGWINCH'] as const;
/** The time from SIGTERM to SIGKILL, unless the lock runs out first. */
const STOP_TIMEOUT_MS = 5000;

export interface LockedCommand extends LockRequest {
  program: string;
  args: string[];
  keepMs: number;
}

/** What `leasehold lock` exits with, and the one line that it prints if something went wrong. */
export interface Ending {
  code: number;
  complaint?: string;
}

/** Runs a command under a lock, with this process's standard streams and signals. */
export async function runLocked(connection: ClientOptions, command: LockedCommand): Promise<Ending> {
  const client = new Leasehold(connection);
  const guard = new Guard('inherit');
  const interrupted = new AbortController();
  let task: Task | undefined;
  for (const signal of [...ENDING_SIGNALS, ...OTHER_SIGNALS]) process.on(signal, () => task?.signal(signal));
  for (const signal of ENDING_SIGNALS) process.on(signal, () => interrupted.abort(signal));

  try {
    await guard.ready();
    const lock = await acquire(client, command, interrupted.signal);
    followLock(client, lock, guard);
    task = guard.run({
      program: command.program,
      args: command.args,
      env: {
        ...process.env,
        LEASEHOLD_FENCING_TOKEN: String(lock.token),
        LEASEHOLD_LOCK_NAME: lock.name,
        LEASEHOLD_LEASE_ID: lock.lease.id,
      },
      stopSignal: 'SIGTERM',
      stopTimeoutMs: STOP_TIMEOUT_MS,
      exclusive: true,
    });
    const outcome = await task.gone;
    const ending = endingOf(outcome, command, lock);
    if (command.keepMs > 0 && !outcome.error && !outcome.cutShort) {
      return await keepFor(client, connection, lock.lease, command.keepMs).then(
        () => ending,
        (error) => notKept(ending, command, error),
      );
    }
    return await lock.lease.revoke({ timeoutMs: PARTING_CALL_MS }).then(
      () => ending,
      (error) => ({ complaint: `${label(command)} is left to run out: ${error.message}`, ...ending }),
    );
  } catch (error) {
    if (interrupted.signal.aborted) return { code: codeOfSignal(interrupted.signal.reason) };
    const code = hasCode(error, 'lock_held', 'lock_quarantined') ? EXIT.notAcquired : EXIT.failed;
    return { code, complaint: (error as Error).message };
  } finally {
    guard.close();
  }
}

/** Keeps the guard's deadline at the end of the time for which the lock is known to be ours. */
function followLock(client: Leasehold, lock: Lock, guard: Guard): void {
  const { lease } = lock;
  let { epoch } = lease.term;
  async function extend(): Promise<void> {
    const { term } = lease;
    // A store that lost history may have the lease without the lock. Then a renewal alone proves nothing.
    if (term.epoch !== epoch && !(await isStillHeld(client, lock))) return;
    if (term !== lease.term || lock.signal.aborted) return;
    epoch = term.epoch;
    guard.holdFor(term);
  }
  void extend();
  lease.onRenewed(() => void extend());
  onAbort(lock.signal, () => guard.expire());
}

function isStillHeld(client: Leasehold, { name, token }: Lock): Promise<boolean> {
  return client.api.GET('/v1/locks/{name}', { params: { path: { name } } }).then(
    ({ data }) => data.holders.some((holder) => holder.token === token),
    () => false,
  );
}

function endingOf(
  { code = 0, signal, error, cutShort }: Outcome,
  command: LockedCommand,
  lock: Lock,
): Ending {
  if (cutShort === 'guard died') {
    return {
      code: EXIT.lost,
      complaint: `the guard process of ${label(command)} died, so the command was killed`,
    };
  }
  if (cutShort) {
    const why = lock.signal.aborted ? lock.signal.reason.message : 'its lease was not renewed in time';
    return { code: EXIT.lost, complaint: `${label(command)} was lost, so the command was stopped: ${why}` };
  }
  if (error) {
    return {
      code: error === 'ENOENT' ? EXIT.notFound : EXIT.cannotRun,
      complaint: `cannot run ${JSON.stringify(command.program)}: ${describeSystemError(error)}`,
    };
  }
  return { code: signal ? codeOfSignal(signal) : code };
}

const notKept = ({ code }: Ending, command: LockedCommand, error: Error): Ending => ({
  code: code || EXIT.failed,
  complaint: `the command ended, but ${label(command)} could not be kept: ${error.message}`,
});

const label = ({ name }: LockedCommand) => `lock ${JSON.stringify(name)}`;

/** As a shell reports it. */
const codeOfSignal = (signal: NodeJS.Signals) => 128 + constants.signals[signal];
