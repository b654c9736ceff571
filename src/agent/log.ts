import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { destination, type Logger, pino } from 'pino';

/** What may wait for a slow reader of the log. Beyond it, lines are dropped. */
const MAX_BACKLOG_BYTES = 16 * 1024 * 1024;
const FLUSH_TIMEOUT_MS = 2000;

/** A log on stdout that never holds the agent up: a stalled reader would otherwise cost the machine its lease. */
export async function openLog(level: string): Promise<{ log: Logger; flush(): Promise<unknown> }> {
  const stdout = destination({ dest: 1, sync: false, maxLength: MAX_BACKLOG_BYTES });
  // Nor does a full disk end it.
  stdout.on('error', () => {});
  // At an exit, pino would wait for the reader for ever, with the units running and the lease not renewed.
  process.prependListener('exit', () => stdout.destroy());
  async function flush() {
    const closed = once(stdout, 'close').catch(() => {});
    stdout.end();
    await Promise.race([closed, sleep(FLUSH_TIMEOUT_MS)]);
  }
  if (!process.stdout.isTTY) return { log: pino({ level }, stdout), flush };

  const { prettyFactory } = await import('pino-pretty');
  const format = prettyFactory({
    colorize: true,
    singleLine: true,
    messageFormat: '{if unit}{unit}: {end}{msg}',
    ignore: 'unit,stream',
  });
  return { log: pino({ level, base: null }, { write: (line) => stdout.write(format(line)) }), flush };
}
