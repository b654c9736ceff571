import { isUtf8 } from 'node:buffer';
import { readFile, stat } from 'node:fs/promises';
import { hashOptions } from '../../unitfile/hash.js';
import { parseUnitFile, type UnitOption } from '../../unitfile/syntax.js';
import type { Output } from '../output.js';

/** Far above what a gateway takes. It only keeps a wrong path from filling memory. */
const MAX_FILE_BYTES = 1024 * 1024;

export interface Content {
  options: UnitOption[];
  hash: string;
}

/** The unit file at this path, if there is one. */
export async function readUnitFile(path: string, out: Output): Promise<Content | undefined> {
  const info = await stat(path).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'ENOENT') throw error;
  });
  if (!info) return undefined;
  if (!info.isFile()) throw new Error(`${path} is not a file`);
  if (info.size > MAX_FILE_BYTES) throw new Error(`${path} is too large to be a unit file`);
  const bytes = await readFile(path);
  if (!isUtf8(bytes)) throw new Error(`${path} is not UTF-8 text`);
  try {
    const options = parseUnitFile(bytes.toString(), (warning) => out.note(`warning: ${path}: ${warning}`));
    return { options, hash: hashOptions(options) };
  } catch (error) {
    throw new Error(`${path}: ${(error as Error).message}`);
  }
}
