import type { Schemas } from '../../client/index.js';
import { hrefOf } from '../address.js';
import { count } from '../format.js';
import { useObserved, usePage } from '../hooks.js';
import { Collection } from '../parts/collection.js';
import { Badge, Nothing, Titled } from '../parts/marks.js';
import type { Column } from '../parts/table.js';

type Lock = Schemas['Lock'];

const MAX_HOLDERS_SHOWN = 5;

export const holderName = ({ holder, lease }: Schemas['LockHolder']) => holder || `lease ${lease}`;

const textOf = ({ name, holders }: Lock) =>
  [name, ...holders.flatMap(({ holder, lease, token }) => [holder, lease, token])].join(' ');

const filters = new Map<string, (lock: Lock) => boolean>([
  ['Contended', ({ waiters }) => waiters > 0],
  ['Semaphores', ({ limit = 1 }) => limit > 1],
]);

const columns: Column<Lock>[] = [
  {
    title: 'Lock',
    cell: ({ name, limit = 1, holders }) => (
      <Titled title={name} note={limit > 1 && `${count(holders.length)} of ${count(limit)} places taken`} />
    ),
  },
  { title: 'Held by', cell: ({ holders }) => <Holders holders={holders} /> },
  {
    title: 'Queue',
    kind: 'narrow',
    cell: (lock) => (lock.waiters > 0 ? <Queue lock={lock} /> : <Nothing />),
  },
];

export const Queue = ({ lock }: { lock: Lock }) => <Badge tone="info">{count(lock.waiters)} waiting</Badge>;

const Holders = ({ holders }: Pick<Lock, 'holders'>) => (
  <div class="stack tight">
    {holders.slice(0, MAX_HOLDERS_SHOWN).map((hold) => (
      <Titled
        key={hold.token}
        title={<a href={hrefOf({ view: 'leases', query: hold.lease })}>{holderName(hold)}</a>}
        note={
          <>
            token <code>{hold.token}</code>
          </>
        }
      />
    ))}
    {holders.length > MAX_HOLDERS_SHOWN && (
      <span class="note">+{count(holders.length - MAX_HOLDERS_SHOWN)} more</span>
    )}
  </div>
);

export function LocksView() {
  return (
    <Collection
      noun="lock"
      source={useObserved(usePage().session.lists.locks)}
      columns={columns}
      keyOf={({ name }) => name}
      textOf={textOf}
      filters={filters}
      empty={{
        icon: 'locks',
        title: 'No locks are held',
        hint: 'A lock is held on a lease, and freed when that lease ends.',
        command: (curl) =>
          `${curl('/v1/leases', '{"id": "1", "ttlMs": 60000}')}\n${curl('/v1/locks/primary', '{"lease": "1", "holder": "me"}')}`,
      }}
    />
  );
}
