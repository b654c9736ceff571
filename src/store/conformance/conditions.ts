import type { Condition, Relation, Span } from '../contract.js';
import { check, type Rig } from './rig.js';
import { countIs, grant, put, same, span, value } from './terms.js';

const RELATIONS: Relation[] = ['=', '!=', '<', '>'];
const [EQUAL, BELOW, ABOVE] = ['=', '!= <', '!= >'];

/** The relations under which a condition holds, such as "!= <". */
async function relations(rig: Rig, condition: (is: Relation) => Condition): Promise<string> {
  const holding: Relation[] = [];
  for (const is of RELATIONS) if (await rig.holds(condition(is))) holding.push(is);
  return holding.join(' ');
}

type NumberField = 'version' | 'createRevision' | 'modRevision' | 'count';

const compareNumber = (rig: Rig, where: Span, field: NumberField, to: number) =>
  relations(rig, (is) => ({ ...where, field, is, to }));
const compareValue = (rig: Rig, where: Span, to: string) => relations(rig, (is) => value(where, is, to));
const compareLease = (rig: Rig, where: Span, to: string) =>
  relations(rig, (is) => ({ ...where, field: 'lease', is, to }));

export const conditionChecks = [
  check('conditions: numbers compare exactly, down to the last of 16 digits', async (rig) => {
    for (const text of ['1', '2', '3']) await rig.put('k', text);
    const actual: [NumberField, number][] = [
      ['version', 3],
      ['createRevision', rig.start + 1],
      ['modRevision', rig.start + 3],
      ['count', 1],
    ];
    for (const [field, number] of actual) {
      same(await compareNumber(rig, span('k'), field, number), EQUAL, field);
      same(await compareNumber(rig, span('k'), field, number + 1), BELOW, field);
      same(await compareNumber(rig, span('k'), field, number - 1), ABOVE, field);
    }
  }),

  check('conditions: values compare in byte order, not as text or numbers', async (rig) => {
    const rising = ['', '\0', '\0a', '\0b', '10', '9', 'B', 'a', 'a\0', '\x7f', '\x80', '\xff'];
    for (const [index, text] of rising.entries()) {
      await rig.put('k', text);
      same(await compareValue(rig, span('k'), text), EQUAL);
      same(await compareValue(rig, span('k'), rising[index + 1] ?? '\xff\0'), BELOW);
      if (index > 0) same(await compareValue(rig, span('k'), rising[index - 1] ?? ''), ABOVE);
    }
  }),

  check('conditions: lease ids compare as decimal integers of any size, and "0" is none', async (rig) => {
    const rising = ['-9223372036854775808', '-9223372036854775807', '-10', '-9', '0', '9', '10'];
    rising.push('9223372036854775806', '9223372036854775807');
    for (const [index, id] of rising.entries()) {
      if (id !== '0') await rig.grant(id, 500);
      await rig.put('k', 'v', { lease: id === '0' ? null : id });
      same(await compareLease(rig, span('k'), id), EQUAL);
      same(await compareLease(rig, span('k'), rising[index + 1] ?? '9'.repeat(20)), BELOW);
      same(await compareLease(rig, span('k'), rising[index - 1] ?? `-${'9'.repeat(20)}`), ABOVE);
    }
  }),

  check('conditions: an empty span has numbers and lease of zero, and no value', async (rig) => {
    for (const where of [span('k'), span('a', 'z'), span('z', 'a')]) {
      for (const field of ['version', 'createRevision', 'modRevision', 'count'] as const) {
        same(await compareNumber(rig, where, field, 0), EQUAL);
        same(await compareNumber(rig, where, field, 1), BELOW);
      }
      same(await compareLease(rig, where, '0'), EQUAL);
      same(await compareLease(rig, where, '7'), BELOW);
      same(await compareValue(rig, where, ''), '');
      same(await compareValue(rig, where, 'v'), '');
    }
  }),

  check('conditions: a test must hold for every key in the span', async (rig) => {
    await rig.write(grant('7', 500), put('a', 'x', { lease: '7' }), put('b', 'x'));
    const revision = await rig.write(put('c', 'y'));
    same(await compareValue(rig, span('a', 'c'), 'x'), EQUAL);
    same(await compareValue(rig, span('a', 'd'), 'x'), '');
    same(await compareNumber(rig, span('a', 'c'), 'modRevision', revision), BELOW);
    same(await compareNumber(rig, span('a', 'd'), 'modRevision', revision), '');
    same(await compareLease(rig, span('a', 'd'), '5'), '!=');
    same(await compareNumber(rig, span('a', 'd'), 'count', 3), EQUAL);
  }),

  check('conditions: all of them must hold, and none is enough', async (rig) => {
    const [yes, no] = [countIs(0, span('k')), countIs(1, span('k'))];
    same([await rig.holds(), await rig.holds(yes, yes)], [true, true]);
    same([await rig.holds(yes, no), await rig.holds(no, yes)], [false, false]);
  }),
];
