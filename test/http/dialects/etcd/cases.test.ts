import { readFileSync } from 'node:fs';
import { test } from 'vitest';
import { openGateway } from '../../../support/gateway.js';
import { replay } from '../../../support/replay.js';
import { storeKinds } from '../../../support/stores.js';

const { cases } = JSON.parse(readFileSync(new URL('v3.cases.json', import.meta.url), 'utf8'));

test.concurrent.for(storeKinds)(
  'a transcript of real etcd replays whole (%s)',
  async (kind, { expect, onTestFinished }) => {
    const gateway = await openGateway(kind);
    onTestFinished(() => gateway.close());
    expect(await replay(gateway.url, cases)).toEqual([]);
  },
);
