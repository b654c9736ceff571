import type { Routes } from '../../route.js';

export const etcdDiscoveryDialect: Routes = () => {};
