#!/usr/bin/env node
import { addAgent } from './agent.js';
import { addKubeconfig } from './kubeconfig.js';
import { addLock } from './lock.js';
import { run } from './program.js';
import { addServe } from './serve.js';
import { addSnapshot } from './snapshot.js';
import { addToken } from './token.js';

const code = await run(process.argv.slice(2), process, [
  addServe,
  addAgent,
  addLock,
  addSnapshot,
  addToken,
  addKubeconfig,
]);

// A command that failed may have left a socket or a timer open. Exit once all that it printed is out.
if (code !== 0) process.stdout.write('', () => process.stderr.write('', () => process.exit(code)));
