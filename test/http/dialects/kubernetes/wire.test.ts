import { expect, test } from 'vitest';
import { onBothStores } from '../../../support/gateway.js';
import { replay } from '../../../support/replay.js';
import wire from './kubernetes.cases.json' with { type: 'json' };

onBothStores('the Kubernetes wire format', (gateway) => {
  test('answers every case as kube-apiserver does', async () => {
    expect(await replay(gateway.url, wire.cases)).toEqual([]);
  });
});
