import type { Routes } from '../../route.js';

export const etcdDialect: Routes = () => {};
