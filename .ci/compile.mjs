import { chmodSync, cpSync, readdirSync, readFileSync } from 'node:fs';
import { join, relative } from 'node:path';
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
    bundle: true,
    plugins: [onlyTypeboxMoves],
  });
  await bundleTypebox(outdir);
  for (const file of files.filter((file) => file.endsWith('.lua'))) {
    cpSync(join('src', file), join(outdir, file));
  }
  await bundleDashboard(join(outdir, 'dashboard'));
  chmodSync(join(outdir, 'cli/main.js'), 0o755);
}

/** TypeBox is hundreds of small modules, and loading them one by one would be a fifth of a gateway's start. */
function bundleTypebox(outdir) {
  return build({
    stdin: { contents: "export { default } from 'typebox';", resolveDir: '.' },
    banner: { js: `/*\n${readFileSync('node_modules/typebox/license', 'utf8')}\n*/` },
    outfile: join(outdir, 'typebox.js'),
    bundle: true,
    format: 'esm',
  });
}

/** Leaves every import as written, but for TypeBox's, which it points at that bundle. */
const onlyTypeboxMoves = {
  name: 'typebox',
  setup: (builder) =>
    builder.onResolve({ filter: /./ }, ({ kind, path, resolveDir }) => {
      if (kind === 'entry-point') return undefined;
      return { path: path === 'typebox' ? relative(resolveDir, 'src/typebox.js') : path, external: true };
    }),
};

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
