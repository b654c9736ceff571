import type { Routes } from '../route.js';

export const discoveryRoutes: Routes = () => {};
