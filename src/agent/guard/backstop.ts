import { spawn } from 'node:child_process';

/** Each group is a shell variable. The shell exits when its input ends, which is when the guard does. */
const SCRIPT = `
trap '' HUP INT QUIT TERM
sweep() {
  set | while IFS='=' read -r name value; do
    case $name in GROUP_*) kill -s KILL -- "-\${name#GROUP_}" ;; esac
  done
}
trap sweep EXIT
`;

/**
 * An idle shell that kills the guard's groups if the guard dies. The guard's parent does the same, but
 * `killall -9 node` takes both at once. Where there is no /bin/sh, only the parent is left to do it.
 */
export function startBackstop() {
  const shell = spawn('/bin/sh', [], { detached: true, env: {}, stdio: ['pipe', 'ignore', 'ignore'] });
  shell.on('error', () => {});
  shell.stdin.on('error', () => {});
  shell.stdin.write(SCRIPT);
  return {
    add: (group: number) => void shell.stdin.write(`GROUP_${group}=1\n`),
    remove: (group: number) => void shell.stdin.write(`unset GROUP_${group}\n`),
  };
}
