import assert from 'node:assert/strict';
import { inParallel } from '../../bench/support/servers.js';
import { infoField } from '../../support/redis-admin.js';
import { flood } from './stage.js';
import { etcdSpan, eventually, listAll, must, putKeys, timed, watchers } from './work.js';

const PUT = { method: 'PUT', path: '/v1/keys/busy/NUMBER', body: { value: 'x'.repeat(100) } };

/** Quiet watchers move from a gateway that stops to the bystander's, or to one that has just started. */
const restart = (signal: string, to: 'survivor' | 'newcomer') => ({
  stores: ['postgres', 'redis'],
  async run({ api, redis, addGateway, scaled }) {
    const doomed = await addGateway();
    const urls = [doomed.url];
    const quiet = await watchers(scaled(1000), urls, 'topics=keys&prefix=quiet/');
    const sentByRedis = async () => redis && Number(await infoField(redis, 'total_net_output_bytes'));
    const writes = (ms) => flood(api, { ...PUT, connections: 16, perSecond: 500, ms });
    // Heartbeats come every 10 s, so the cursors are nearly as old as they can be.
    await writes(scaled(8000));
    urls.push(to === 'survivor' ? api.url : (await addGateway()).url);

    const [sentBefore, writing] = [await sentByRedis(), writes(2000)];
    const stopMs = timed(() => doomed.exited);
    const levelMs = await timed(async () => {
      doomed.signal(signal);
      await eventually(() => quiet.every(({ moved }) => moved), 'the watchers to leave');
      await must(api, 'PUT', '/v1/keys/quiet/news', { value: '' });
      await eventually(() => quiet.every(({ changes }) => changes === 1), 'the watchers to be level');
    });
    const { served: writesPerSecond } = await writing;
    const redisSentMB = redis && ((await sentByRedis()) - sentBefore) / 1e6;
    assert.ok(
      quiet.every(({ resets }) => resets === 0),
      'a watcher was reset',
    );
    // About 300 bytes for each missed write, and 1,000 for each new one: its reply, and each gateway's feed.
    if (redis) assert.ok(redisSentMB < 15, `Redis sent ${redisSentMB} MB`);
    return { levelMs, stopMs: await stopMs, writesPerSecond, redisSentMB };
  },
});

/** Many watchers, or watchers that are far behind. */
export const WATCH_SCENES = {
  '1,000 watchers move after SIGTERM': restart('SIGTERM', 'survivor'),
  '1,000 watchers move after SIGKILL': { ...restart('SIGKILL', 'survivor'), tested: [] },
  '1,000 watchers move to a new gateway after SIGKILL': restart('SIGKILL', 'newcomer'),

  '64 etcd watches and the history go 20,000 revisions back': {
    tested: ['redis'],
    async run({ api, scaled }) {
      const count = scaled(20_000);
      const { revision } = (await api.get('/v1/status')).body;
      await inParallel(count, (i) => must(api, 'PUT', `/v1/keys/old/${i}`, { value: '' }).then(() => {}), 64);
      const watch = JSON.stringify({ create_request: { ...etcdSpan('old/'), start_revision: revision + 1 } });
      const watchMs = await timed(async () => {
        const response = await fetch(`${api.url}/v3/watch`, { method: 'POST', body: watch.repeat(64) });
        // Each message is a line: one for each watch's creation, and one for each of its changes.
        let linesLeft = 64 * (1 + count);
        for await (const chunk of response.body) {
          for (let at = chunk.indexOf(10); at >= 0; at = chunk.indexOf(10, at + 1)) linesLeft--;
          if (linesLeft <= 0) break;
        }
        assert.equal(linesLeft, 0);
      });
      assert.equal((await listAll(api, '/v1/history?prefix=old/&limit=10000')).length, count);
      return { watchMs };
    },
  },

  '1,000 watchers hear all the writes that 64 clients can make': {
    tested: ['memory'],
    async run({ api, scaled }) {
      const all = await watchers(scaled(1000), [api.url], 'topics=keys&prefix=busy/');
      const { served: writesPerSecond } = await flood(api, { ...PUT, connections: 64, ms: scaled(6000) });
      await eventually(() => all.every(({ changes }) => changes > 0), 'every watcher to hear a write');
      assert.ok(all.every(({ resets }) => resets === 0));
      return { writesPerSecond };
    },
  },

  '100 watchers hear a lease end with 10,000 keys': {
    tested: ['sqlite'],
    async run({ api, scaled }) {
      const lease = await api.grant(600_000);
      await putKeys(api, 'bound/', 10_000, { lease });
      const all = await watchers(scaled(100), [api.url], 'topics=keys&prefix=bound/');
      await must(api, 'DELETE', `/v1/leases/${lease}`);
      return {
        levelMs: await eventually(() => all.every(({ changes }) => changes === 10_000), 'the deletions'),
      };
    },
  },
};
