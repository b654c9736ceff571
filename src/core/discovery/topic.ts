import type { Topic } from '../events/topic.js';

export const discoveryTopic: Topic = { prefixes: () => [], describe: () => undefined };
