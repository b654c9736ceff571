import type { Routes } from '../../route.js';

export const fleetDialect: Routes = () => {};
