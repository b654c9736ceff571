import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { scratchFolder, until } from '../../support/processes.js';
import { infoField } from '../../support/redis-admin.js';
import { leasehold } from './servers.js';

const PROBE = `process.on('SIGUSR2', () => { gc(); gc(); console.error('memory', JSON.stringify(process.memoryUsage())); });`;

/** A gateway that also has `memory()`: its `live` bytes after a full collection, its `resident` bytes, and Redis's. */
export async function weighedLeasehold(kind, args: string[] = []) {
  const probe = join(scratchFolder(), 'probe.mjs');
  writeFileSync(probe, PROBE);
  const server = await leasehold(kind, args, {
    env: { NODE_OPTIONS: `--expose-gc --import ${pathToFileURL(probe)}` },
  });
  async function memory() {
    server.process.stderr = '';
    server.process.signal('SIGUSR2');
    const [, json] = await until(() => /^memory (.*)\n/m.exec(server.process.stderr));
    const { heapUsed, external, rss } = JSON.parse(json);
    return {
      live: heapUsed + external,
      resident: rss,
      redis: server.redis ? Number(await infoField(server.redis, 'used_memory')) : 0,
    };
  }
  return { ...server, memory };
}
