import { Readable, Writable } from 'node:stream';
import { expect } from 'vitest';
import { run } from '../../src/cli/program.js';
import { until } from './processes.js';

/**
 * Runs a command line in this process. A string is split at spaces. Await the result for
 * `{ code, stdout, stderr }`, or follow it while it runs.
 */
export function inProcess(line, { stdin = '', isTTY = false, writeError = undefined } = {}) {
  const chunks = { stdout: [], stderr: [] };
  const sink = (name, code = undefined) =>
    new Writable({
      write(chunk, _encoding, done) {
        if (code) return done(Object.assign(new Error(code), { code }));
        chunks[name].push(chunk);
        done();
      },
    });
  const io = {
    stdin: Readable.from([Buffer.from(stdin)]),
    stdout: Object.assign(sink('stdout', writeError), { isTTY }),
    stderr: sink('stderr'),
  };
  const sofar = () => {
    const bytes = Buffer.concat(chunks.stdout);
    return { bytes, stdout: bytes.toString(), stderr: Buffer.concat(chunks.stderr).toString() };
  };
  const finished = run(wordsOf(line), io).then((code) => ({ code, ...sofar() }));
  return Object.assign(finished, {
    printed: (pattern) =>
      until(
        () => pattern.test(sofar().stdout + sofar().stderr),
        () => `${pattern} in ${sofar().stdout}${sofar().stderr}`,
      ),
  });
}

const wordsOf = (line) => (typeof line === 'string' ? line.split(' ') : line);

/** The command line, pointed at a gateway whose `url` may be filled in later. */
export function terminalFor(gateway) {
  const start = (line, options = {}) => inProcess(['--url', gateway.url, ...wordsOf(line)], options);

  /** Expects success, and gives what was printed. */
  async function ok(line, options = {}) {
    const { code, stdout, stderr } = await start(line, options);
    expect(code, stderr).toBe(0);
    return stdout;
  }

  return {
    start,
    ok,
    json: async (line) => JSON.parse(await ok([...wordsOf(line), '--json'])),
    /** A table's rows, as cells. */
    rows: async (line) =>
      (await ok(line))
        .trimEnd()
        .split('\n')
        .map((row) => row.split(/ {2,}/)),
    /** Expects a failure, and gives the one line that says why. */
    async fails(line, options = {}) {
      const { code, stderr } = await start(line, options);
      const complaints = stderr.split('\n').filter((text) => text.startsWith('leasehold: '));
      expect({ code, complaints: complaints.length }, stderr).toEqual({ code: 1, complaints: 1 });
      expect(stderr.endsWith(`${complaints[0]}\n`), stderr).toBe(true);
      return complaints[0];
    },
  };
}
