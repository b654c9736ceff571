import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { until } from '../support/processes.js';

const statOf = (pid) => {
  const stat = readFileSync(`/proc/${pid}/stat`, 'latin1');
  return stat.slice(stat.lastIndexOf(')') + 2).split(' ');
};

/** A zombie does not count: it runs no more, and a container may never reap it. */
export function isRunning(pid) {
  try {
    if (process.platform === 'linux') return statOf(pid)[0] !== 'Z';
    return !execFileSync('ps', ['-o', 'stat=', '-p', `${pid}`], { encoding: 'utf8' }).startsWith('Z');
  } catch {
    return false;
  }
}

export const allEnded = (pids) => until(() => !pids.some(isRunning), `processes ${pids} to end`);

export const linesOf = (file) =>
  existsSync(file) ? readFileSync(file, 'utf8').split('\n').slice(0, -1) : [];

/** Shell: prints the ids of a child, of the shell and of its guard. Only SIGKILL stops the first two. */
export const STUBBORN = `trap '' TERM; sleep 60 & echo pids $! $$ $PPID; wait`;

export async function pidsPrintedBy(handle) {
  const [child, leader, guard] = (await handle.printed(/pids (\d+) (\d+) (\d+)/)).slice(1).map(Number);
  return { group: [child, leader], guard };
}
