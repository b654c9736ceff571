import type { Context } from '../context.js';
import type { Election } from '../locks/election.js';

export class Scheduler {
  /** Wanted units that no machine can take; 0 unless this gateway is the one that schedules. */
  pending = 0;

  constructor(
    readonly context: Context,
    readonly election: Election,
  ) {}

  /** Schedules whenever this gateway is elected, until `context.stopping` aborts. */
  async run(): Promise<void> {}
}
