export interface Address {
  host: string;
  port: number;
}

export interface Login {
  username?: string;
  password?: string;
}

/** Where Redis is, and how to log in. */
export type Target = {
  /** The server, the sentinels, or some of the cluster's nodes. */
  addresses: [Address, ...Address[]];
  tls: boolean;
  login: Login;
  database: number;
} & ({ kind: 'server' | 'cluster' } | { kind: 'sentinel'; name: string; sentinelLogin: Login });

// The URL class takes only one host.
const URL_PARTS =
  /^redis(s?)(?:\+(sentinel|cluster))?:\/\/(?:([^/?#]*)@)?([^/?#@]+)(?:\/([^?#@]*))?(?:\?([^#]*))?$/;
const HOST_AND_PORT = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?$/i;

/** No error quotes any part of the URL: in a malformed one, any part may be the password. */
export function parseUrl(url: string): Target {
  const parts = URL_PARTS.exec(url);
  if (!parts) {
    throw badUrl(
      'write redis://HOST:PORT, rediss://HOST:PORT, redis+sentinel://HOST:PORT,HOST:PORT/NAME or ' +
        'redis+cluster://HOST:PORT,HOST:PORT, and percent-encode any password',
    );
  }
  const [, secure, kind, userinfo = '', hosts = '', path = '', query] = parts;
  const [first = '', ...others] = hosts.split(',');
  const port = kind === 'sentinel' ? 26379 : 6379;
  const addresses: Target['addresses'] = [
    parseAddress(first, port),
    ...others.map((host) => parseAddress(host, port)),
  ];
  const common = { addresses, tls: secure === 's', login: parseLogin(userinfo) };

  if (kind === 'sentinel') {
    const [name, ...rest] = path.split('/');
    if (!name) throw badUrl("a Sentinel URL ends in the master's name, as in /mymaster");
    const database = parseDatabase(rest.join('/'));
    return { ...common, kind, database, name: decode(name), sentinelLogin: parseSentinelLogin(query) };
  }
  if (query) throw badUrl('only a Sentinel URL takes parameters');
  const database = parseDatabase(path);
  if (kind === 'cluster') {
    if (database !== 0) throw badUrl('a cluster has only database 0');
    return { ...common, kind, database };
  }
  if (others.length > 0) throw badUrl('several hosts need redis+sentinel:// or redis+cluster://');
  return { ...common, kind: 'server', database };
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
}

function parseAddress(text: string, defaultPort: number): Address {
  const [, ipv6, name, digits] = HOST_AND_PORT.exec(text) ?? [];
  const host = ipv6 ?? name;
  const port = digits === undefined ? defaultPort : Number(digits);
  if (!host || port < 1 || port > 65_535)
    throw badUrl('each address is HOST or HOST:PORT, with a port from 1 to 65535');
  return { host, port };
}

function parseLogin(userinfo: string): Login {
  const [username = '', ...password] = userinfo.split(':');
  if (username && password.length === 0) throw badUrl('write a login as USER:PASSWORD@ or :PASSWORD@');
  return { username: decode(username), password: decode(password.join(':')) };
}

function parseSentinelLogin(query = ''): Login {
  const login: Login = {};
  for (const parameter of query.split('&').filter(Boolean)) {
    const [name, ...value] = parameter.split('=');
    if (name === 'sentinelUsername') login.username = decode(value.join('='));
    else if (name === 'sentinelPassword') login.password = decode(value.join('='));
    else throw badUrl('the only parameters are sentinelUsername and sentinelPassword');
  }
  return login;
}

function parseDatabase(path: string): number {
  if (!/^\d{0,5}$/.test(path)) throw badUrl('the database must be a number, as in /0');
  return Number(path);
}

function decode(text: string): string {
  try {
    return decodeURIComponent(text);
  } catch {
    throw badUrl('a % must be followed by two hexadecimal digits; write %25 for % itself');
  }
}

const badUrl = (advice: string) => new Error(`bad Redis URL: ${advice}`);
