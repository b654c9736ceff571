/** The longest delay that a Node timer takes. A longer one fires at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

/** Milliseconds on a clock that every process of this machine shares. */
export const monotonicNow = () => Number(process.hrtime.bigint() / 1000n) / 1000;

/** Calls `action` once `monotonicNow()` has reached the instant that it was last set to. */
export class Alarm {
  #timer: NodeJS.Timeout | undefined;

  constructor(private readonly action: () => void) {}

  set(at: number): void {
    this.clear();
    const leftMs = at - monotonicNow();
    if (leftMs <= 0) this.action();
    else this.#timer = setTimeout(() => this.set(at), Math.min(Math.ceil(leftMs), MAX_TIMER_MS));
  }

  clear(): void {
    clearTimeout(this.#timer);
  }
}
