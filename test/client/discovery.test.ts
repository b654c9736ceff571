import { expect, test } from 'vitest';
import { Leasehold } from '../../src/client/index.js';
import { onBothStores } from '../support/gateway.js';
import { until } from '../support/processes.js';
import { deadUrl, ownGateway, proxyTo, together } from './rig.js';

const member = (name) => ({ name, urls: [`http://${name}.example:2380`] });

together('discovery', () => {
  onBothStores('discovery', (gateway) => {
    const connect = (url = gateway.url) => new Leasehold({ url }).discovery;

    test('members see progress, and then all get the same cluster', async () => {
      const { token } = await connect().create({ size: 3 });
      const progress = [];
      const onProgress = ({ members, size }) => progress.push(`${members.length} of ${size}`);
      const joins = [connect().join(token, member('a'), { onProgress })];
      const watching = connect().get(token, { waitMs: Number.POSITIVE_INFINITY });
      for (const name of ['b', 'c']) {
        await until(() => progress.length === joins.length);
        joins.push(connect().join(token, member(name)));
      }
      for (const { initialCluster } of await Promise.all([...joins, watching])) {
        expect(initialCluster).toBe(
          'a=http://a.example:2380,b=http://b.example:2380,c=http://c.example:2380',
        );
      }
      expect(progress).toEqual(['1 of 3', '2 of 3', '3 of 3']);
      await expect(connect().join(token, member('d'))).rejects.toMatchObject({ code: 'cluster_full' });
    });

    test('a lost reply makes no second token or member, and a wait that runs out says how far it got', async () => {
      const proxy = await proxyTo(gateway);
      void proxy.dropReplyTo(/POST/);
      const { token } = await connect(proxy.url).create({ size: 7 });
      expect((await gateway.get('/v1/discovery')).body.items.filter(({ size }) => size === 7)).toHaveLength(
        1,
      );
      void proxy.dropReplyTo(/PUT/);
      await expect(connect(proxy.url).join(token, member('a'), { waitMs: 1500 })).rejects.toMatchObject({
        code: 'timeout',
        message: 'only 1 of 7 members joined in 1500 ms',
      });
      expect(await connect().get(token)).toMatchObject({ complete: false, members: [{ id: 'a' }] });
    });
  });

  test('a join backs off up to its cap until the gateway can be reached', async () => {
    const gateway = await ownGateway('memory');
    const { token } = (await gateway.post('/v1/discovery', { size: 1 })).body;
    const proxy = await proxyTo({ url: await deadUrl() });
    const delays = [];
    const onRetry = (_error, delayMs) => {
      if (delays.push(delayMs) === 4) proxy.targetPort = Number(new URL(gateway.url).port);
    };
    const { discovery } = new Leasehold({ url: proxy.url });
    expect(await discovery.join(token, member('a'), { maxBackoffMs: 500, onRetry })).toMatchObject({
      complete: true,
    });
    const [first, ...later] = delays;
    expect(first).toBeLessThanOrEqual(250);
    expect(later.map((delayMs) => delayMs >= 250 && delayMs <= 500)).toEqual([true, true, true]);
  });
});
