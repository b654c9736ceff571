import type { Logger } from 'pino';
import type { Api } from '../../client/index.js';
import type { Host } from '../../unitfile/service.js';
import type { Guard } from '../guard/index.js';
import type { Assignment, AssignmentSet, PlacementRef } from './assignment.js';
import { Duty, type Ending, type Surroundings } from './duty.js';
import { Reporter } from './reporter.js';
import { Turns } from './turns.js';

/** Brings the units of this machine into line with its assignments. Units never wait for each other. */
export class Units {
  readonly #slots = new Map<string, Slot>();
  readonly #turns = new Turns();

  constructor(
    private readonly api: Api,
    private readonly guard: Guard,
    private readonly host: Host,
    private readonly log: Logger,
  ) {}

  /** Takes the whole set. */
  reconcile({ assignments, held, stopping }: AssignmentSet): void {
    const listed = new Set([...assignments, ...held, ...stopping].map(({ unit }) => unit));
    for (const [unit, { token }] of this.#slots) if (!listed.has(unit)) this.unassign({ unit, token });
    for (const gone of stopping) this.unassign(gone);
    for (const { unit, token } of held) {
      const slot = this.#slots.get(unit);
      if (slot?.token === token) slot.around.reporter.repeat();
      else if (slot) this.unassign({ unit, token });
    }
    for (const assignment of assignments) {
      this.assign(assignment);
      this.#slot(assignment).around.reporter.repeat();
    }
  }

  /** Follows `reconcile` if the store may have lost history: it waits for no copy that it has forgotten. */
  killForgotten(stopping: PlacementRef[]): void {
    const awaited = new Set(stopping.map(({ unit }) => unit));
    for (const [unit, slot] of this.#slots) if (!awaited.has(unit)) slot.killIfUnplaced();
  }

  assign(assignment: Assignment): void {
    this.#slot(assignment).assign(assignment);
  }

  unassign(gone: PlacementRef): void {
    const slot = this.#slot(gone);
    void slot.stop().then(async (isLatest) => {
      if (isLatest()) await slot.around.reporter.clear(gone.token);
      if (isLatest()) this.#slots.delete(gone.unit);
    });
  }

  /** Resolves once nothing runs, whether or not the gateway can be told. */
  async stopAll(): Promise<void> {
    await Promise.all([...this.#slots.values()].map((slot) => slot.stop()));
  }

  #slot({ unit, token }: PlacementRef): Slot {
    const { api, guard, host } = this;
    let slot = this.#slots.get(unit);
    if (!slot) {
      const log = this.log.child({ unit });
      const reporter = new Reporter(api, this.#turns, { name: unit, machineId: host.machineId }, log);
      slot = new Slot({ guard, host, log, reporter }, token);
      this.#slots.set(unit, slot);
    }
    slot.token = token;
    return slot;
  }
}

/** One unit name on this machine. A duty begins only when the one before it is over, so no two copies run. */
class Slot {
  #assignment: Assignment | undefined;
  #duty: Duty | undefined;
  #ending: Ending | undefined;
  #current = new AbortController();
  #over: Promise<void> = Promise.resolve();

  constructor(
    readonly around: Surroundings,
    /** Of the placement that the gateway last spoke of. */
    public token: number,
  ) {}

  assign(next: Assignment): void {
    const before = this.#assignment;
    this.#assignment = next;
    if (before && !this.#needsNewDuty(before, next)) return;
    const signal = this.#endCurrent();
    this.#over = this.#over.then(async () => {
      if (signal.aborted) return;
      this.#duty = new Duty(next, this.around);
      const ending = await this.#duty.perform(signal);
      if (!signal.aborted) this.#ending = ending;
    });
  }

  /** Resolves once the unit has stopped, with a test of whether anything has been asked of the slot since. */
  async stop(): Promise<() => boolean> {
    this.#assignment = undefined;
    const signal = this.#endCurrent();
    await this.#over;
    return () => !signal.aborted;
  }

  /** Cuts short the stop of an exclusive copy whose placement is no more. */
  killIfUnplaced(): void {
    if (this.#duty?.assignment.token !== this.#assignment?.token) this.#duty?.killIfExclusive();
  }

  #needsNewDuty(before: Assignment, next: Assignment): boolean {
    if (before.token !== next.token || before.hash !== next.hash) return true;
    if (before.desiredState !== next.desiredState || this.#ending === 'refused') return true;
    // A stop and a start in quick succession can reach us as one event, with nothing to show but its revision.
    return (
      (before.finished && !next.finished) || (this.#ending === 'failed' && before.revision !== next.revision)
    );
  }

  #endCurrent(): AbortSignal {
    this.#current.abort();
    this.#current = new AbortController();
    this.#ending = undefined;
    return this.#current.signal;
  }
}
