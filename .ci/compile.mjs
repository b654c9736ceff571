import { chmodSync, cpSync, existsSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { build } from 'esbuild';

/** Turns src/ into runnable JavaScript, with the files that it reads at run time. Checks no types. */
export async function compile(outdir) {
  const files = readdirSync('src', { recursive: true }).filter((file) => !file.startsWith('dashboard'));
  await build({
    entryPoints: files.filter((file) => file.endsWith('.ts')).map((file) => join('src', file)),
    outbase: 'src',
    outdir,
    format: 'esm',
    target: 'node20',
  });
  for (const file of files.filter((file) => file.endsWith('.lua'))) {
    cpSync(join('src', file), join(outdir, file));
  }
  if (existsSync('src/cli/main.ts')) chmodSync(join(outdir, 'cli/main.js'), 0o755);
}
