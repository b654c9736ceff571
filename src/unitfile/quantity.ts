const SIZE = /^(-?(?:\d+(?:\.\d+)?|\.\d+))(?: ?([KMGT])i?B?)?$/i;
const CPU = /^(?:(\d+)m|(\d+(?:\.\d{1,3})?|\.\d{1,3}))$/;
const POWERS = ['', 'K', 'M', 'G', 'T'];

/** A decimal number, with an optional K, M, G or T that counts in 1024s as systemd's do. */
export function parseNumber(text: string): number | undefined {
  const match = SIZE.exec(text);
  if (!match) return undefined;
  const [, digits, suffix = ''] = match;
  return Number(digits) * 1024 ** POWERS.indexOf(suffix.toUpperCase());
}

/** `512M`, `1.5G` or a plain count, in bytes. */
export function parseMemory(text: string): number | undefined {
  const bytes = parseNumber(text);
  return bytes === undefined || text.startsWith('-') ? undefined : exact(Math.ceil(bytes));
}

/** `0.5` or `500m`, in thousandths of a core. */
export function parseCpu(text: string): number | undefined {
  const match = CPU.exec(text);
  if (!match) return undefined;
  const [, millis, cores] = match;
  return exact(millis ? Number(millis) : Math.round(Number(cores) * 1000));
}

/** The shortest form that `parseMemory` reads back exactly. */
export function formatMemory(bytes: number): string {
  const power = bytes === 0 ? 0 : POWERS.findLastIndex((_, index) => bytes % 1024 ** index === 0);
  return `${bytes / 1024 ** power}${POWERS[power]}`;
}

function exact(count: number): number | undefined {
  return Number.isSafeInteger(count) ? count : undefined;
}
