import { createHash } from 'node:crypto';

/** Choices that depend only on the seed and the name, so that one actor's timing never shifts another's. */
export function seeded(seed: string, name: string) {
  let drawn = 0;
  const fraction = () =>
    createHash('sha256').update(`${seed}/${name}/${drawn++}`).digest().readUInt32BE() / 2 ** 32;
  const between = (least: number, most: number) => least + Math.floor(fraction() * (most - least + 1));
  return {
    between,
    chance: (probability: number) => fraction() < probability,
    pick: (items) => items[between(0, items.length - 1)],
    shuffled: (items) =>
      items
        .map((item) => ({ item, place: fraction() }))
        .sort((a, b) => a.place - b.place)
        .map(({ item }) => item),
  };
}
