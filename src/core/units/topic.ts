import type { Topic } from '../events/topic.js';

export const unitsTopic: Topic = { prefixes: () => [], describe: () => undefined };
