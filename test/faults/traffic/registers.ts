import { succeeded } from '../history.js';
import { put } from './calls.js';

const KEYS = ['register/a', 'register/b', 'register/c'];

/** Reads, writes, and compares and swaps a few keys. It waits for no reply, so calls meet every fault. */
export async function useRegisters({ random, signal, call, rest }) {
  const lastSeen = new Map();
  const act = {
    read: (key) => call({ kind: 'get', key }, 'GET', `/v1/keys/${key}`),
    write: (key) => put(call, key),
    swap: (key) => put(call, key, { ifRevision: lastSeen.get(key) ?? 0 }),
  };
  while (!signal.aborted) {
    const key = random.pick(KEYS);
    void act[random.pick(['read', 'read', 'write', 'swap'])](key).then((done) => {
      if (succeeded(done)) lastSeen.set(key, done.revision);
    });
    await rest(random.between(0, 30));
  }
}
