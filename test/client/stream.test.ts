import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Leasehold } from '../../src/client/index.js';
import { testGateway } from '../support/gateway.js';

test('a stream ends when its caller aborts after the gateway has ended it', async () => {
  const gateway = await testGateway('memory');
  await gateway.put('/v1/machines/m', { lease: await gateway.grant() });
  const controller = new AbortController();
  const events = new Leasehold({ url: gateway.url }).stream('/v1/machines/m/events', controller);
  expect((await events.next()).value.event).toBe('assignments');
  await gateway.delete('/v1/machines/m');
  // Nothing shows when the end of the reply has reached fetch.
  await sleep(300);
  controller.abort();
  expect(await events.next()).toEqual({ done: true, value: undefined });
});
