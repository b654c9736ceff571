import type { Context } from '../context.js';

/** Machines, units, placements and what agents report. Each member becomes a member of `Core`. */
export function createRegistry(_context: Context) {
  return {};
}
