import type { ComponentChildren } from 'preact';

export interface Column<T> {
  title: string;
  cell: (item: T) => ComponentChildren;
  /** `actions` has a heading only for screen readers; the others set a width. */
  kind?: 'actions' | 'narrow' | 'medium' | 'wide';
}

interface TableProps<T> {
  label: string;
  columns: readonly Column<T>[];
  items: readonly T[];
  keyOf: (item: T) => string;
}

/** On a phone each row becomes a card, whose cells are labelled from `data-title`. */
export function Table<T>({ label, columns, items, keyOf }: TableProps<T>) {
  return (
    <table aria-label={label}>
      <thead>
        <tr>
          {columns.map(({ title, kind }) => (
            <th key={title} scope="col" class={kind}>
              <span class={kind === 'actions' ? 'unseen' : undefined}>{title}</span>
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {items.map((item) => (
          <tr key={keyOf(item)}>
            {columns.map(({ title, kind, cell }) => (
              <td key={title} class={kind} data-title={title}>
                {cell(item)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
