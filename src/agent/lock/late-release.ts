// A process that outlives `leasehold lock --keep`, to revoke its lease when the time is up.
import { once } from 'node:events';
import { pause } from '../../client/time.js';
import type { LateRelease } from './keep.js';

const [{ connection, lease, afterMs }] = (await once(process, 'message')) as [LateRelease];
process.disconnect();
// Loaded only now, since `leasehold lock` cannot exit until this process has disconnected.
const [{ Leasehold }] = await Promise.all([import('../../client/index.js'), pause(afterMs)]);
await new Leasehold(connection).api.DELETE('/v1/leases/{id}', { params: { path: { id: lease } } });
