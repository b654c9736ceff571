import type { Routes } from '../route.js';

export const machineRoutes: Routes = () => {};
