import { InvalidArgumentError } from 'commander';

/** A parser for whole numbers from `least` up. */
export const integerFrom = (least: number) => (text: string) => {
  const value = Number(text);
  if (/^\d+$/.test(text) && Number.isSafeInteger(value) && value >= least) return value;
  throw new InvalidArgumentError(`Give a whole number, ${least} or more.`);
};

/** For a flag that may be repeated. */
export const collect = (text: string, previous: string[] = []) => [...previous, text];

/** Adds one `key=value` to those before it. */
export function collectPair(text: string, previous: Record<string, string> = {}): Record<string, string> {
  const equals = text.indexOf('=');
  if (equals < 1) throw new InvalidArgumentError(`Write ${JSON.stringify(text)} as key=value.`);
  return { ...previous, [text.slice(0, equals)]: text.slice(equals + 1) };
}
