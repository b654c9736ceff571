import { type Command, Option } from 'commander';
import { parseDuration } from './duration.js';

export function addServe(program: Command): void {
  program
    .command('serve')
    .description('Run a gateway')
    .option('--host <address>', 'address to listen on', '127.0.0.1')
    .option('--port <port>', 'port to listen on', Number, 7420)
    .option('--store <url>', 'memory, or a Redis URL', 'memory')
    .option('--store-prefix <prefix>', 'installations with different prefixes share nothing', 'leasehold')
    .addOption(new Option('--scheduler <on|off>').choices(['on', 'off']).default('on'))
    .option('--lock-quarantine <duration>', 'after lost history, how long no lock is granted', parseDuration)
    .option('--drain <duration>', 'after SIGTERM, how long to fail readiness while serving', parseDuration)
    .option('--allow-origin <origin...>', 'other browser origins that may call')
    .option('--log-level <level>', 'pino level', 'info')
    .action(async (flags) => {
      const log = (await import('pino')).pino({ level: flags.logLevel });
      const store =
        flags.store === 'memory'
          ? new (await import('../store/memory/index.js')).MemoryStore()
          : await (await import('../store/redis/index.js')).openRedisStore({
              url: flags.store,
              prefix: flags.storePrefix,
              log,
            });
      const gateway = await (await import('../http/gateway.js')).startGateway({
        ...flags,
        store,
        log,
        scheduler: flags.scheduler === 'on',
        lockQuarantineMs: flags.lockQuarantine,
        drainMs: flags.drain,
        allowOrigins: flags.allowOrigin,
      });
      for (const signal of ['SIGTERM', 'SIGINT'])
        process.on(signal, () => void gateway.close().then(() => process.exit(0)));
    });
}
