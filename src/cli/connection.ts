import { readFile } from 'node:fs/promises';
import { type Command, Option } from 'commander';
import type { Leasehold } from '../client/index.js';

const DEFAULT_URL = 'http://127.0.0.1:7420';

/** Adds the flags with which a command finds its gateway. */
export function withConnection(command: Command): Command {
  const options = [
    new Option('--url <urls>', 'the gateway; several, comma-separated, fail over')
      .env('LEASEHOLD_URL')
      .default(DEFAULT_URL, DEFAULT_URL),
    new Option('--token <token>', 'access token').env('LEASEHOLD_TOKEN'),
    new Option('--ca <file>', 'certificate authority to trust, as PEM').env('LEASEHOLD_CA'),
  ];
  for (const option of options) command.addOption(option.helpGroup('Connection:'));
  return command;
}

/** A flag's value wherever it was typed: after the subcommand, or before it. Else the environment's. */
export function inherited<T = string>(command: Command, name: string): T | undefined {
  for (let level: Command | null = command; level; level = level.parent) {
    if (level.getOptionValueSource(name) === 'cli') return level.getOptionValue(name);
  }
  // An empty variable is one that is not set.
  return command.getOptionValue(name) || undefined;
}

/** What the flags of `withConnection` say. `ca` is the file's content. */
export async function connectionOf(command: Command) {
  const caFile = inherited(command, 'ca');
  return {
    url: inherited(command, 'url') ?? DEFAULT_URL,
    token: inherited(command, 'token'),
    ca: caFile === undefined ? undefined : await readAuthority(caFile),
    proxy: inherited(command, 'proxy'),
  };
}

export async function connect(command: Command): Promise<Leasehold> {
  const [{ Leasehold }, options] = await Promise.all([import('../client/index.js'), connectionOf(command)]);
  return new Leasehold(options);
}

async function readAuthority(file: string): Promise<string> {
  const text = await readFile(file, 'utf8').catch((error: Error) => {
    throw new Error(`--ca: ${error.message}`);
  });
  if (!text.includes('-----BEGIN')) throw new Error(`--ca: ${file} holds no PEM certificate`);
  return text;
}
