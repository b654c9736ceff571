import { setMaxListeners } from 'node:events';
import { pause } from '../../../src/client/time.js';
import { seeded } from '../random.js';
import { recordedCalls } from './calls.js';
import { holdLeases } from './leases.js';
import { CONTENDERS } from './locks.js';
import { useRegisters } from './registers.js';
import { startAgents, tendUnits } from './units.js';
import { WATCHERS, watch } from './watchers.js';

const LEASE_HOLDERS = 6;

/** Starts every kind of client against these gateways. They write what they see into `history`. */
export function startTraffic(urls: string[], history, seed: string, { withUnits = true } = {}) {
  const stopping = new AbortController();
  const { signal } = stopping;
  setMaxListeners(0, signal);
  const actors = [];

  function start(name: string, act, ...details) {
    const random = seeded(seed, name);
    const call = recordedCalls(urls, history, random, signal);
    const rest = (ms: number) => pause(ms, signal);
    const acting = act(
      { name, urls: random.shuffled(urls), history, random, signal, call, rest },
      ...details,
    );
    // An actor's own failure surfaces in `stop`.
    acting.catch(() => {});
    actors.push(acting);
  }

  start('registers', useRegisters);
  for (let n = 1; n <= LEASE_HOLDERS; n++) start(`holder-${n}`, holdLeases);
  for (const [name, [contend, lock]] of Object.entries(CONTENDERS)) start(name, contend, lock);
  for (const [name, habits] of Object.entries(WATCHERS)) start(name, watch, habits);
  const agents = withUnits ? startAgents(urls, history) : undefined;
  if (agents) start('operator', tendUnits, agents);

  return {
    agents,
    async stop() {
      stopping.abort();
      await agents?.stop();
      await Promise.all(actors);
    },
  };
}
