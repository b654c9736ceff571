import type { Routes } from './route.js';

export const dashboardRoutes: Routes = () => {};
