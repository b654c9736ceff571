import type { Change, Leasehold } from '../client/index.js';
import { now, pause } from '../client/time.js';

export interface Changes {
  /**
   * Waits for something to change, but not past `until` (on the scale of `now`). Gives a test of whether a
   * name may have changed since the last call.
   */
  next(until: number): Promise<(name: string) => boolean>;
}

interface Interest {
  topics: string[];
  prefix?: string;
  matters(change: Change): boolean;
}

/** Runs `work` with word of every change that matters from now on, so that it can read and wait in turn. */
export async function following<T>(
  client: Leasehold,
  { topics, prefix, matters }: Interest,
  work: (changes: Changes) => Promise<T>,
): Promise<T> {
  const { revision: after } = (await client.api.GET('/v1/status')).data;
  const done = new AbortController();
  const fresh = () => ({ names: new Set<string>(), everything: false, heard: new AbortController() });
  let news = fresh();

  async function listen(): Promise<void> {
    for await (const change of client.watch({ topics, prefix, after, signal: done.signal })) {
      if (change.type === 'reset') news.everything = true;
      else if (matters(change)) news.names.add(change.subject);
      else continue;
      news.heard.abort();
    }
  }

  let failure: unknown;
  listen().catch((error) => {
    failure = error;
    news.heard.abort();
  });

  try {
    return await work({
      async next(until) {
        if (!failure) await pause(until - now(), news.heard.signal);
        if (failure) throw failure;
        const { names, everything } = news;
        news = fresh();
        return (name) => everything || names.has(name);
      },
    });
  } finally {
    done.abort();
  }
}
