import type { Op, Span, Txn } from '../contract.js';
import type { HeldLease } from './leases.js';
import type { State } from './state.js';

/**
 * Ends every overdue lease that either branch of a transaction could meet. It comes first because each
 * ending takes a revision of its own, which cannot fall among the transaction's writes.
 */
export function endOverdue(state: State, txn: Txn): void {
  if (!state.leases.mayBeOverdue) return;
  const ops = allOps(txn);
  // A delete lets a later limited read see further than its limit reaches now.
  const deletes = ops.some(({ op }) => op === 'delete');
  for (const op of ops) {
    switch (op.op) {
      case 'txn':
        for (const condition of op.when ?? []) if (condition.field !== 'intact') endOnSpan(state, condition);
        break;
      case 'grant':
      case 'renew':
        state.liveLease(op.id);
        break;
      case 'put':
        if (op.lease) state.liveLease(op.lease);
        endOnSpan(state, op);
        break;
      case 'delete':
        endOnSpan(state, op);
        break;
      case 'range':
        endOnSpan(state, op, op.count || deletes ? undefined : op.limit, op.reverse);
    }
  }
}

function allOps(txn: Txn): Op[] {
  const inner = [...txn.ops, ...(txn.otherwise ?? [])].flatMap((op) => (op.op === 'txn' ? allOps(op) : [op]));
  return [{ ...txn, op: 'txn' }, ...inner];
}

/** Looks one live key past `limit`, since that one decides `more`. */
function endOnSpan(state: State, span: Span, limit = Number.POSITIVE_INFINITY, reverse = false): void {
  const overdue = new Set<HeldLease>();
  let live = 0;
  for (const entry of state.scan(span, reverse)) {
    const lease = entry.lease === undefined ? undefined : state.leases.get(entry.lease);
    if (lease && state.leases.isOverdue(lease)) overdue.add(lease);
    else if (++live > limit) break;
  }
  for (const lease of overdue) state.endLease(lease, 'expired');
}
