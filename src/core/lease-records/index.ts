import type { Context } from '../context.js';

export class LeaseRecords {
  constructor(readonly context: Context) {}
}
