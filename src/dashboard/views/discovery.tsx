import type { Schemas } from '../../client/index.js';
import { count, setting } from '../format.js';
import { useObserved, usePage } from '../hooks.js';
import { Collection } from '../parts/collection.js';
import { Badge, Gauge, Titled } from '../parts/marks.js';
import type { Column } from '../parts/table.js';

type Cluster = Schemas['DiscoveryProgress'];

const idOf = ({ id }: Cluster) => id;

const filters = new Map<string, (cluster: Cluster) => boolean>([
  ['Forming', ({ complete }) => !complete],
  ['Complete', ({ complete }) => complete],
]);

const columns: Column<Cluster>[] = [
  {
    title: 'Cluster',
    cell: ({ id, ttlMs }) => (
      <Titled title={<code>{id}</code>} note={`kept for ${setting(ttlMs)} from its creation`} />
    ),
  },
  {
    title: 'Members',
    cell: ({ joined, size, complete }) => (
      <Gauge
        fraction={joined / size}
        tone={complete ? 'good' : 'info'}
        value={count(joined)}
        of={`of ${count(size)} joined`}
      />
    ),
  },
  {
    title: 'State',
    kind: 'narrow',
    cell: ({ complete }) =>
      complete ? <Badge tone="good">complete</Badge> : <Badge tone="info">forming</Badge>,
  },
];

export function DiscoveryView() {
  return (
    <Collection
      noun="cluster"
      source={useObserved(usePage().session.lists.clusters)}
      columns={columns}
      keyOf={idOf}
      textOf={idOf}
      filters={filters}
      empty={{
        icon: 'discovery',
        title: 'No clusters',
        hint: 'The first members of a cluster find each other through a discovery token.',
        command: (curl) => curl('/v1/discovery', '{"size": 3}'),
      }}
    />
  );
}
