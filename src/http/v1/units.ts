import type { Routes } from '../route.js';

export const unitRoutes: Routes = () => {};
