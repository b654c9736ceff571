import { BULK_SCENES } from './bulk-scenes.js';
import { CROWD_SCENES } from './crowd-scenes.js';
import { REQUEST_SCENES } from './request-scenes.js';
import { STORES } from './stage.js';
import { WATCH_SCENES } from './watch-scenes.js';

/**
 * Each scene, on each store that it applies to. A scene's `run` does the work, throws if the work itself goes wrong,
 * and may return figures. `before` fills the store before the gateway starts, `link` slows the way to Redis, `env` is
 * the gateway's, and `syncMs` gives `run` a `disk` to slow down. `refusals`, `stallMs` and `mayBeUnready` say what a
 * bystander must put up with. The benchmark plays them all. The tests play those on PostgreSQL and on the `tested` stores.
 */
export const PLAYS = Object.entries({
  ...BULK_SCENES,
  ...WATCH_SCENES,
  ...REQUEST_SCENES,
  ...CROWD_SCENES,
}).flatMap(([name, scene]) =>
  STORES.filter((store) => scene.stores?.includes(store) ?? true).map((store) => ({
    title: `${name} (${store})`,
    scene,
    store,
    isTested: store === 'postgres' || (scene.tested ?? ['sqlite', 'redis']).includes(store),
  })),
);
