import type { Commit, Revision } from '../../store/contract.js';
import { commitBytes } from '../../store/size.js';

const MAX_RECENT_BYTES = 1024 * 1024;

/**
 * The last commits that the tail handed out. A wait often starts just behind the tail; without these,
 * a burst of waiters would each read the whole burst back from the store.
 */
export class RecentCommits {
  #commits: Commit[] = [];
  #bytes = 0;

  add(commit: Commit): void {
    this.#commits.push(commit);
    this.#bytes += commitBytes(commit);
    if (this.#bytes <= MAX_RECENT_BYTES) return;
    // Dropping half at a time keeps the cost of each addition constant.
    let dropped = 0;
    for (const oldest of this.#commits) {
      if (this.#bytes <= MAX_RECENT_BYTES / 2) break;
      this.#bytes -= commitBytes(oldest);
      dropped++;
    }
    this.#commits = this.#commits.slice(dropped);
  }

  clear(): void {
    this.#commits = [];
    this.#bytes = 0;
  }

  /** Every commit after a revision, if the next one is here. */
  after(revision: Revision): Commit[] | undefined {
    const index = revision + 1 - (this.#commits[0]?.revision ?? 0);
    return index >= 0 && index < this.#commits.length ? this.#commits.slice(index) : undefined;
  }
}
