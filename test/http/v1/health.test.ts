import { expect, test } from 'vitest';
import { onBothStores } from '../../support/gateway.js';

onBothStores('health', (api, kind) => {
  test.each(['/livez', '/readyz', '/v1/health'])('%s answers GET and HEAD', async (path) => {
    expect([(await api.get(path)).status, (await api.call('HEAD', path)).status]).toEqual([200, 200]);
  });

  test('the known services are serving, and any other is not found', async () => {
    for (const service of ['', 'leases', 'discovery', 'rpc.Registry']) {
      expect((await api.get(`/v1/health?service=${service}`)).body).toEqual({ status: 'SERVING' });
    }
    expect(await api.get('/v1/health?service=mail')).toMatchObject({
      status: 404,
      body: { code: 'service_not_found' },
    });
  });

  test('out of rotation, a gateway fails readiness but stays live and serves', async () => {
    await api.put('/v1/health', { status: 'NOT_SERVING' });
    expect(await api.get('/readyz')).toMatchObject({
      status: 503,
      body: { code: 'not_ready', check: 'serving' },
    });
    expect(await api.get('/v1/health')).toMatchObject({ status: 503, body: { status: 'NOT_SERVING' } });
    expect([(await api.get('/livez')).status, (await api.get('/v1/leases')).status]).toEqual([200, 200]);
    await api.put('/v1/health', { status: 'SERVING' });
    expect((await api.get('/readyz')).status).toBe(200);
  });

  test('the status names the store and its position', async () => {
    const { revision, epoch } = (await api.post('/v1/leases', { ttlMs: 60_000 })).body;
    const { body } = await api.get('/v1/status');
    expect(body).toMatchObject({ store: kind, epoch });
    expect(body.revision).toBeGreaterThanOrEqual(revision);
  });
});
