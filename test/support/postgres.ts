import { execFileSync } from 'node:child_process';
import { chmodSync, chownSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import pg from 'pg';
import { freePort, launch, needProgram, needTool, scratchFolder, until } from './processes.js';
import { selfSigned } from './self-signed.js';

/** Of the ordinary role `app`, which owns the database `app`. */
export const PASSWORD = 'hunter2-secret';

/** PostgreSQL refuses to run as root. */
export function postgresUser() {
  if (process.getuid() !== 0) return { uid: process.getuid(), gid: process.getgid() };
  const id = (flag) => Number(execFileSync('id', [flag, 'postgres']));
  return { uid: id('-u'), gid: id('-g') };
}

/** The folder of the newest PostgreSQL that Debian has installed, or with 18, of conda-forge's. */
export function postgresPrograms(version?: number) {
  if (version !== 18)
    return join('/usr/lib/postgresql', readdirSync('/usr/lib/postgresql').sort().at(-1), 'bin');
  return dirname(
    needTool('postgres18', 'postgres', process.getuid() === 0 ? '/opt/leasehold-tools' : undefined),
  );
}

function giveAway(path: string) {
  const { uid, gid } = postgresUser();
  chownSync(path, uid, gid);
  return path;
}

const ownFolder = () => giveAway(scratchFolder());

/** A URL for the role `app` that names these servers, proxies or poolers, in order. */
export const urlOf = (...servers) =>
  `postgres://app:${PASSWORD}@${servers.map(({ port }) => `127.0.0.1:${port}`)}/app`;

/** Runs one of PostgreSQL's programs to its end, and gives what it printed. */
async function run(programs: string, name: string, args: string[], input = '') {
  const program = launch(join(programs, name), args, { ...postgresUser(), cwd: '/' });
  program.child.stdin.on('error', () => {}).end(input);
  const { code, stdout, stderr } = await program.finished;
  if (code !== 0) throw new Error(`${name} failed: ${stderr}`);
  return stdout;
}

const templates = new Map<string, Promise<string>>();

/** The files of a new server. Making them takes seconds, so each process does it once, and copies them. */
async function newTemplate(programs: string) {
  const data = ownFolder();
  await run(programs, 'initdb', ['-D', data, '-U', 'postgres', '-E', 'UTF8', '--locale=C', '--no-sync']);
  const sql = `CREATE ROLE app LOGIN PASSWORD '${PASSWORD}'\nCREATE DATABASE app OWNER app\n`;
  await run(programs, 'postgres', ['--single', '-F', '-D', data, 'postgres'], sql);
  const rules = [
    'host all postgres 127.0.0.1/32 trust',
    'host replication postgres 127.0.0.1/32 trust',
    'host all all 127.0.0.1/32 scram-sha-256',
    'local all all scram-sha-256',
  ];
  writeFileSync(join(data, 'pg_hba.conf'), `${rules.join('\n')}\n`);
  return data;
}

/** A new server on loopback. `settings` are PostgreSQL's own. With `tls`, its `certificate` is a file to trust. */
export async function startPostgres({ version = undefined, settings = {}, tls = false, env = {} } = {}) {
  const programs = postgresPrograms(version);
  if (!templates.has(programs)) templates.set(programs, newTemplate(programs));
  const data = ownFolder();
  execFileSync('cp', ['-a', `${await templates.get(programs)}/.`, data]);
  const files = tls ? selfSigned().files : {};
  for (const [kind, from] of Object.entries(files)) {
    const path = join(data, kind === 'key' ? 'server.key' : 'server.crt');
    writeFileSync(path, readFileSync(from), { mode: 0o600 });
    giveAway(path);
  }
  return Object.assign(await serverOn(programs, data, { ssl: tls, ...settings }, env), {
    certificate: files.cert,
  });
}

async function serverOn(programs: string, data: string, settings: object, env = {}) {
  const port = await freePort();
  const address = ['-h', '127.0.0.1', '-p', `${port}`];
  const all = {
    unix_socket_directories: '',
    shared_buffers: '32MB',
    dynamic_shared_memory_type: 'mmap',
    ...settings,
  };
  const args = ['-D', data, ...address, ...Object.entries(all).map(([name, value]) => `--${name}=${value}`)];
  let postmaster: ReturnType<typeof launch>;

  /** Each of the server's processes has a process group of its own, so each is signalled by its id. */
  function signalAll(signal: NodeJS.Signals) {
    const { pid } = postmaster;
    postmaster.signal('SIGSTOP');
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').filter(Boolean);
    for (const id of [...children.map(Number), pid]) process.kill(id, signal);
    return children;
  }

  async function backUp(...options: string[]) {
    const copy = ownFolder();
    await run(programs, 'pg_basebackup', [
      '-D',
      copy,
      ...address,
      '-U',
      'postgres',
      '-c',
      'fast',
      '--no-sync',
      ...options,
    ]);
    chmodSync(copy, 0o700);
    return copy;
  }

  const server = {
    port,
    url: urlOf({ port }),
    /** A superuser's connection, which the caller ends. */
    async connect(database = 'app') {
      const client = new pg.Client({ host: '127.0.0.1', port, user: 'postgres', database, ssl: false });
      client.on('error', () => {});
      await client.connect();
      return client;
    },
    /** Runs SQL as the superuser, and gives the rows. */
    async sql(text: string, database = 'app') {
      const client = await server.connect(database);
      return (await client.query(text).finally(() => client.end())).rows;
    },
    /** Changes a setting while the server runs. */
    async set(name: string, value: string) {
      await server.sql(`ALTER SYSTEM SET ${name} = '${value}'`);
      await server.sql('SELECT pg_reload_conf()');
      await until(async () => (await server.sql(`SHOW ${name}`))[0][name] === value, `${name} to change`);
    },
    dump: (schema: string) =>
      run(programs, 'pg_dump', [...address, '-U', 'postgres', '-n', `"${schema}"`, 'app']),
    restore: (dump: string) =>
      run(
        programs,
        'psql',
        [...address, '-U', 'postgres', '-v', 'ON_ERROR_STOP=1', '-1', '-f', '-', 'app'],
        dump,
      ),
    /** Takes a physical backup, and starts another primary from it. */
    clone: async () => serverOn(programs, await backUp(), settings),
    /** Starts a standby. It connects to `through`, such as a proxy with which a test can cut it off. */
    async standby({ synchronous = true, through = { port } } = {}) {
      const copy = await backUp('--write-recovery-conf');
      // That file has the primary's own settings too, and a promoted standby must not wait for a standby in turn.
      rmSync(join(copy, 'postgresql.auto.conf'));
      const primary_conninfo = `host=127.0.0.1 port=${through.port} user=postgres`;
      const standby = await serverOn(programs, copy, {
        ...settings,
        primary_conninfo,
        wal_retrieve_retry_interval: 100,
      });
      if (synchronous) await server.set('synchronous_standby_names', '*');
      const wanted = `SELECT FROM pg_stat_replication WHERE state = 'streaming' AND sync_state = '${synchronous ? 'sync' : 'async'}'`;
      await until(async () => (await server.sql(wanted)).length > 0, 'the standby to stream');
      return standby;
    },
    promote: () => server.sql('SELECT pg_promote()'),
    /** Starts it again after `kill` or `stop`. */
    async start() {
      postmaster = launch(join(programs, 'postgres'), args, { ...postgresUser(), env, cwd: '/' });
      await until(
        () => server.sql('SELECT', 'postgres'),
        () => `PostgreSQL to start; it printed:\n${postmaster.stderr}`,
        60_000,
      );
    },
    freeze: () => void signalAll('SIGSTOP'),
    thaw: () => void signalAll('SIGCONT'),
    /** As when its machine dies: no process says goodbye. */
    async kill() {
      const children = signalAll('SIGKILL');
      await postmaster.exited;
      const isGone = (id) =>
        !existsSync(`/proc/${id}`) || /\) Z /.test(readFileSync(`/proc/${id}/stat`, 'utf8'));
      await until(() => children.every(isGone), 'its processes to end');
    },
    async stop() {
      if (postmaster.child.exitCode !== null || postmaster.child.signalCode !== null) return;
      server.thaw();
      await postmaster.stop('SIGQUIT');
    },
  };
  await server.start();
  return server;
}

/** PgBouncer in transaction mode. It gives each transaction the next of a server's connections in turn. */
export async function startPgBouncer(server) {
  const [folder, port] = [ownFolder(), await freePort()];
  writeFileSync(join(folder, 'users'), `"app" "${PASSWORD}"\n`);
  const settings = [
    ...['[databases]', `app = host=127.0.0.1 port=${server.port}`, '[pgbouncer]'],
    ...['listen_addr = 127.0.0.1', `listen_port = ${port}`, 'unix_socket_dir =', 'auth_type = scram-sha-256'],
    ...[
      `auth_file = ${folder}/users`,
      'pool_mode = transaction',
      'server_round_robin = 1',
      'server_login_retry = 1',
    ],
  ];
  writeFileSync(join(folder, 'pgbouncer.ini'), `${settings.join('\n')}\n`);
  const pooler = launch(needProgram('pgbouncer'), [join(folder, 'pgbouncer.ini')], {
    ...postgresUser(),
    cwd: '/',
  });
  await pooler.printed(/process up/);
  return { port, url: urlOf({ port }), stop: () => pooler.stop() };
}
