/**
 * A checker's findings. `judged` counts the cases of each rule that the history let it decide, so that a run
 * which did too little cannot pass for a clean one.
 */
export class Verdict {
  readonly violations: string[] = [];
  readonly judged: Record<string, number> = {};

  /** Judges each of `cases` by one rule. `faultIn` says what is wrong with a case, if anything. */
  rule(name: string, cases: unknown[], faultIn) {
    this.count(name, cases);
    for (const one of cases) {
      const fault = faultIn(one);
      if (fault) this.violations.push(`${fault}: ${JSON.stringify(one)}`);
    }
    return this;
  }

  /** Names cases that the run must have met for the rules to mean much. */
  count(name: string, cases: unknown[]) {
    this.judged[name] = cases.length;
    return this;
  }
}
