/** How many units may be talking to the gateway at once. */
const MAX_CALLS = 16;

/** Shares a bounded number of turns among the reporters of one machine. */
export class Turns {
  readonly #waiting: (() => void)[] = [];
  #taken = 0;

  async take(work: () => Promise<void>): Promise<void> {
    if (this.#taken < MAX_CALLS) this.#taken++;
    else await new Promise<void>((resolve) => this.#waiting.push(resolve));
    try {
      await work();
    } finally {
      const next = this.#waiting.shift();
      if (next) next();
      else this.#taken--;
    }
  }
}
