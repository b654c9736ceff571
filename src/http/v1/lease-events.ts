import type { Routes } from '../route.js';

export const leaseEventRoutes: Routes = () => {};
