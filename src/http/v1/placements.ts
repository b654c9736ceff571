import type { Routes } from '../route.js';

export const placementRoutes: Routes = () => {};
