// Makes a checkout runnable: installs the build tools if they are missing, then builds.
// With --if-needed, does nothing when the build is newer than every source file.
import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

if (!existsSync('node_modules/typescript') || !existsSync('node_modules/.package-lock.json')) {
  // A global install from git runs this with npm's global settings in force, hence the first two flags.
  const args = ['ci', '--global=false', '--prefix', '.', '--include=dev', '--ignore-scripts'];
  execFileSync('npm', args, { stdio: 'inherit', shell: process.platform === 'win32' });
}

const sources = readdirSync('src', { recursive: true }).map((file) => changedAt(join('src', file)));
if (!process.argv.includes('--if-needed') || Math.max(...sources) > changedAt('dist/cli/main.js')) {
  await import('./build.mjs');
}
