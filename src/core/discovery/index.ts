import type { Context } from '../context.js';

export class Discovery {
  constructor(readonly context: Context) {}
}
