#!/usr/bin/env node
import { Command } from 'commander';
import { VERSION } from '../version.js';
import { addAgent } from './agent.js';
import { addKubeconfig } from './kubeconfig.js';
import { addLock } from './lock.js';
import { addServe } from './serve.js';
import { addSnapshot } from './snapshot.js';
import { addToken } from './token.js';

const program = new Command('leasehold')
  .description('Who is alive, who holds what, and what runs where.')
  .version(VERSION);
for (const add of [addServe, addAgent, addLock, addSnapshot, addToken, addKubeconfig]) add(program);

try {
  await program.parseAsync();
} catch (error) {
  console.error(`leasehold: ${(error as Error).message}`);
  process.exit(1);
}
