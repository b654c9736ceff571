import { nobodysWorkCostsALease } from '../faults/checkers/bystander.js';
import { PLAYS } from '../faults/load/scenes.js';
import { play } from '../faults/load/stage.js';
import { verdict } from './support/measure.js';

const { BENCH_SCENES = '' } = process.env;

const TARGETS = { levelMs: { atMost: 2000 }, goodput: { atLeast: 0.8 }, refusalMs: { atMost: 1000 } };

/** The fault harness's load scenes, at full size and judged strictly. */
export async function run() {
  for (const { title, scene, store } of PLAYS.filter(({ title }) => new RegExp(BENCH_SCENES).test(title))) {
    console.log(`\n${title}`);
    const { records, figures = {}, error, turnMs, scriptMs } = await play(scene, store);
    if (error) console.log(`  MISSED the work failed: ${error.message}`);
    const violations = records.flatMap((record) => nobodysWorkCostsALease(record, scene).violations);
    verdict('harms to the bystander', violations.length, { atMost: 0 });
    const kinds = violations.map((text) => text.replace(/^(a lease.*?\d+).*|:.*/, '$1'));
    for (const kind of new Set(kinds)) console.log(`         ${kind}`);
    const watchLagMs = Math.max(
      ...records.flatMap(({ writes }) => writes).map((write) => write.watchLagMs ?? 0),
    );
    verdict("the bystander's watch, ms behind", watchLagMs, { atMost: 1000 });
    if (turnMs !== undefined) verdict("the gateway's longest turn, ms", turnMs, { atMost: 100 });
    if (scriptMs !== undefined) verdict("Redis's longest command, ms", scriptMs, { atMost: 100 });
    const targets = { ...TARGETS, lateMs: { atMost: 2 * scene.link?.delayMs + 100 } };
    for (const [name, figure] of Object.entries(figures)) {
      if (figure === undefined) continue;
      if (targets[name]) verdict(name, figure, targets[name]);
      else console.log(`         ${name}: ${Number(figure.toPrecision(3))}`);
    }
  }
}
