import { constants } from 'node:os';
import type { Lock } from '../../client/index.js';
import type { Outcome } from '../guard/index.js';
import { describeSystemError } from '../system-error.js';

/** The exit codes that are `leasehold lock`'s own. Any other is the command's. */
export const EXIT = {
  failed: 69,
  notAcquired: 75,
  lost: 76,
  cannotRun: 126,
  notFound: 127,
} as const;

/** What `leasehold lock` exits with, and the one line that it prints if something went wrong. */
export interface Ending {
  code: number;
  complaint?: string;
}

export function endingOf(
  { code = 0, signal, error, cutShort }: Outcome,
  program: string,
  lock: Lock,
): Ending {
  if (cutShort === 'guard died') {
    return {
      code: EXIT.lost,
      complaint: `the guard process of ${label(lock)} died, so the command was killed`,
    };
  }
  if (cutShort) {
    const why = lock.signal.aborted ? lock.signal.reason.message : 'its lease was not renewed in time';
    return { code: EXIT.lost, complaint: `${label(lock)} was lost, so the command was stopped: ${why}` };
  }
  if (error) {
    return {
      code: error === 'ENOENT' ? EXIT.notFound : EXIT.cannotRun,
      complaint: `cannot run ${JSON.stringify(program)}: ${describeSystemError(error)}`,
    };
  }
  return { code: signal ? codeOfSignal(signal) : code };
}

export const notKept = ({ code }: Ending, lock: Lock, error: Error): Ending => ({
  code: code || EXIT.failed,
  complaint: `the command ended, but ${label(lock)} could not be kept: ${error.message}`,
});

export const notReleased = (ending: Ending, lock: Lock, error: Error): Ending => ({
  complaint: `${label(lock)} is left to run out: ${error.message}`,
  ...ending,
});

const label = ({ name }: Lock) => `lock ${JSON.stringify(name)}`;

/** As a shell reports it. */
export const codeOfSignal = (signal: NodeJS.Signals) => 128 + constants.signals[signal];
