import type { Menu } from '../menu.js';
import { addInspection } from './inspect.js';
import { addLifecycle } from './lifecycle.js';
import { addRollout } from './rollout.js';

export function addUnit(root: Menu): void {
  const menu = root.group('unit', 'Run services on the machines', [
    'unit start web@{1..6}.service',
    'unit list',
    'unit rollout web@.service',
  ]);
  for (const add of [addLifecycle, addRollout, addInspection]) add(menu);
}
