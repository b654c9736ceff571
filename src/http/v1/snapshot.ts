import type { Routes } from '../route.js';

export const snapshotRoutes: Routes = () => {};
