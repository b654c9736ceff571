import { getSystemErrorMap } from 'node:util';

/** `no such file or directory` for `ENOENT`, and so on. */
export function describeSystemError(code: string): string {
  return [...getSystemErrorMap().values()].find(([name]) => name === code)?.[1] ?? code;
}
