import type { components } from './api.generated.js';

/** The API's objects by name, as in `Schemas['Lease']`. */
export type Schemas = components['schemas'];
export type Problem = Schemas['Problem'];
