import { expect, test } from 'vitest';
import { parseUrl } from '../../../src/store/redis/url.js';

const at = (host, port) => ({ host, port });

test.each([
  ['redis://cache', { kind: 'server', addresses: [at('cache', 6379)], tls: false, database: 0 }],
  ['redis://[::1]:7000/3', { addresses: [at('::1', 7000)], database: 3 }],
  ['rediss://:p%40ss%2F@cache/', { tls: true, login: { username: '', password: 'p@ss/' } }],
  [
    'redis://app:a:b@c@cache',
    { login: { username: 'app', password: 'a:b@c' }, addresses: [at('cache', 6379)] },
  ],
  ['redis+cluster://a,b:7001', { kind: 'cluster', addresses: [at('a', 6379), at('b', 7001)] }],
  [
    'rediss+sentinel://:data@a,b:5000/main/2?sentinelUsername=u&sentinelPassword=a+b=%26',
    {
      kind: 'sentinel',
      tls: true,
      addresses: [at('a', 26379), at('b', 5000)],
      name: 'main',
      database: 2,
      login: { password: 'data' },
      sentinelLogin: { username: 'u', password: 'a+b=&' },
    },
  ],
])('%s is understood', (url, target) => {
  expect(parseUrl(url)).toMatchObject(target);
});

test.each([
  ['http://:hunter2@cache', /write redis:\/\/HOST:PORT/],
  ['redis://:hunter2@', /write redis:\/\/HOST:PORT/],
  ['redis://:hunter2/x@cache', /percent-encode/],
  ['redis://:hunter2#x@cache', /percent-encode/],
  ['redis://user:hunter2', /port from 1 to 65535/],
  ['redis://:hunter2@cache:70000', /port from 1 to 65535/],
  ['redis://hunter2@cache', /USER:PASSWORD@/],
  ['redis://:hunter2%@cache', /%25/],
  ['redis://cache/hunter2', /database must be a number/],
  ['redis://cache?password=hunter2', /only a Sentinel URL/],
  ['redis://:hunter2@a,b', /several hosts/],
  ['redis+sentinel://:hunter2@a,b', /master's name/],
  ['redis+sentinel://a/main?password=hunter2', /only parameters/],
  ['redis+cluster://:hunter2@a/1', /only database 0/],
])('%s is refused with advice, and without its password', (url, advice) => {
  expect(() => parseUrl(url)).toThrow(advice);
  expect(() => parseUrl(url)).not.toThrow(/hunter2/);
});
