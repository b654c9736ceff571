import { InvalidArgumentError, Option } from 'commander';

const UNIT_MS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PART = /(\d+(?:\.\d+)?)(ms|[smhd])/g;

/** `500ms`, `30s` or `1m30s`, in milliseconds. A bare number is refused, apart from 0: its unit is a guess. */
export function parseDuration(text: string): number {
  if (text === '0') return 0;
  if (text === '' || text.replace(PART, '') !== '')
    throw new InvalidArgumentError('Write it like 500ms, 30s or 5m.');
  const parts = [...text.matchAll(PART)].map(
    ([, amount, unit = '']) => Number(amount) * (UNIT_MS[unit] ?? 0),
  );
  return Math.round(parts.reduce((sum, ms) => sum + ms));
}

/** The TTL of the lease under an agent or a lock. */
export function ttlOption(description: string): Option {
  return new Option('--ttl <duration>', description).default(10_000, '10s').argParser((text) => {
    const ms = parseDuration(text);
    if (ms < 250) throw new InvalidArgumentError('It must be at least 250ms.');
    return ms;
  });
}
