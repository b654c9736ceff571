import type { Routes } from '../../route.js';

export const kubernetesDialect: Routes = () => {};
