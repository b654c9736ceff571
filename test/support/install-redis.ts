import { spawnSync } from 'node:child_process';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { findProgram } from './processes.js';

const CONDA_PREFIX = fileURLToPath(new URL('../../node_modules/.cache/redis', import.meta.url));
const sudo = process.getuid?.() === 0 ? [] : ['sudo', '-n'];
const conda = (tool: string) => ({
  tool,
  commands: [
    [tool, 'create', '-y', '-p', CONDA_PREFIX, '--override-channels', '-c', 'conda-forge', 'redis-server'],
  ],
});

const MANAGERS = [
  {
    tool: 'apt-get',
    commands: [
      [...sudo, 'apt-get', 'update', '-qq'],
      [...sudo, 'apt-get', 'install', '-y', '-qq', '--no-install-recommends', 'redis-server'],
    ],
  },
  { tool: 'brew', commands: [['brew', 'install', 'redis']] },
  ...['micromamba', 'mamba', 'conda'].map(conda),
];

/** Puts a Redis server on PATH, from the machine's package manager if there is none. */
export function ensureRedis() {
  process.env.PATH += delimiter + join(CONDA_PREFIX, 'bin');
  const found = () => findProgram('redis-server', 'valkey-server');
  if (found()) return;
  for (const { tool, commands } of MANAGERS.filter(({ tool }) => findProgram(tool))) {
    console.log(`No redis-server or valkey-server is on PATH: installing Redis with ${tool}.`);
    const env = { ...process.env, DEBIAN_FRONTEND: 'noninteractive' };
    for (const [program, ...args] of commands) {
      if (spawnSync(program, args, { env, stdio: ['ignore', 'inherit', 'inherit'] }).status !== 0) break;
    }
    if (found()) return;
  }
  throw new Error(
    'The tests need Redis 7 or later. Run one of these, then try again:\n' +
      '  sudo apt-get install redis-server\n  brew install redis\n  conda install -c conda-forge redis-server',
  );
}
