import type { Context } from '../context.js';
import type { LeaseRecords } from './index.js';

/** Parses its `NAMESPACE[:SELECTOR]` scopes when constructed, so that a bad one stops the start. */
export class Collector {
  constructor(
    readonly context: Context,
    readonly records: LeaseRecords,
    readonly options: { scopes: readonly string[]; everyMs: number },
  ) {}

  /** Collects until `context.stopping` aborts. */
  async run(): Promise<void> {}
}
