import type { Topic } from '../events/topic.js';

export const machinesTopic: Topic = { prefixes: () => [], describe: () => undefined };
