import { freePort, launch, needProgram, scratchFolder } from './processes.js';

/** A real Redis on a free loopback port. It saves nothing unless `args` say so. */
export async function startRedis(
  args: string[] = [],
  program = needProgram('redis-server', 'valkey-server'),
) {
  const port = await freePort();
  const folder = scratchFolder();
  const settings = ['--port', `${port}`, '--bind', '127.0.0.1', '--dir', folder, '--save', '', ...args];
  const redis = {
    port,
    folder,
    url: `redis://127.0.0.1:${port}`,
    process: undefined,
    /** Starts it again after `stop`, on the same port and folder. */
    async start() {
      redis.process = launch(program, settings);
      await redis.process.printed(/Ready to accept connections/i);
    },
    stop: (signal?: NodeJS.Signals) => redis.process.stop(signal),
  };
  await redis.start();
  return redis;
}
