import { chmodSync, cpSync, readdirSync, readFileSync } from 'node:fs';
import { join, relative, resolve } from 'node:path';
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
  await bundleGateway(outdir);
  for (const file of files.filter((file) => file.endsWith('.lua'))) {
    cpSync(join('src', file), join(outdir, file));
  }
  await bundleDashboard(join(outdir, 'dashboard'));
  chmodSync(join(outdir, 'cli/main.js'), 0o755);
}

/**
 * Core, the routes and TypeBox are hundreds of small modules, and loading them one by one would be a third of
 * a gateway's start. The store stays outside, since a program's own store must share its error classes.
 */
function bundleGateway(outdir) {
  const leaveOut = ({ path, resolveDir }) => {
    if (/node_modules.typebox/.test(resolveDir) || path === 'typebox') return undefined;
    if (!path.startsWith('.')) return { path, external: true };
    const fromBundle = relative('src/http', resolve(resolveDir, path)).replaceAll('\\', '/');
    return /^\.\.\/(store\/|version)/.test(fromBundle) ? { path: fromBundle, external: true } : undefined;
  };
  return build({
    entryPoints: ['./src/http/gateway.ts'],
    outfile: join(outdir, 'http/gateway.js'),
    banner: {
      js: `/* Includes TypeBox, under this licence:\n${readFileSync('node_modules/typebox/license', 'utf8')}*/`,
    },
    plugins: [{ name: 'leave-out', setup: (builder) => builder.onResolve({ filter: /./ }, leaveOut) }],
    bundle: true,
    format: 'esm',
    target: 'node20',
  });
}

/** One script and one style sheet, with Preact and the client inside, so that the page loads nothing else. */
async function bundleDashboard(outdir) {
  await build({
    entryPoints: [
      { in: 'src/dashboard/main.tsx', out: 'app' },
      { in: 'src/dashboard/styles/app.css', out: 'app' },
    ],
    outdir,
    bundle: true,
    minify: true,
    format: 'esm',
    target: 'es2023',
  });
  for (const file of ['index.html', 'icon.svg']) cpSync(join('src/dashboard', file), join(outdir, file));
}
