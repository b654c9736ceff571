import fc from 'fast-check';
import { expect, test } from 'vitest';
import {
  concat,
  EMPTY,
  fromBase64,
  fromJson,
  fromText,
  isText,
  prefixSpan,
  slice,
  successor,
  toBase64,
  toJson,
  toText,
} from '../../src/store/bytes.js';

const forAll = (...args) => fc.assert(fc.property(...args), { seed: 1, numRuns: 300 });
const text = fc.string({ unit: 'binary' });
const edgy = fc.string({ unit: fc.constantFrom('\0', '\x01', '\xfe', '\xff'), maxLength: 3 });

test('text becomes its UTF-8 bytes, and comes back', () => {
  expect(fromText('aé€😀')).toBe('a\xc3\xa9\xe2\x82\xac\xf0\x9f\x98\x80');
  expect(toText(fromText('\ufeffa'))).toBe('\ufeffa');
  forAll(text, (original) => isText(fromText(original)) && toText(fromText(original)) === original);
});

test('bytes compare as Buffers do, which text does not', () => {
  expect(['\uffff' < '😀', fromText('\uffff') < fromText('😀')]).toEqual([false, true]);
  forAll(
    text,
    text,
    (a, b) => fromText(a) < fromText(b) === Buffer.compare(Buffer.from(a), Buffer.from(b)) < 0,
  );
});

test.each([
  ['a stray continuation', '\x80'],
  ['a character cut short', 'a\xe2\x82'],
  ['an overlong encoding', '\xc0\xaf'],
  ['a surrogate', '\xed\xa0\x80'],
])('%s is not text', (_, bytes) => expect(isText(bytes)).toBe(false));

test('base64 carries all 256 bytes', () => {
  const every = String.fromCharCode(...Array(256).keys());
  expect(toBase64('\0\xff\xfe')).toBe('AP/+');
  expect(fromBase64(toBase64(every))).toBe(every);
});

test('JSON keeps awkward keys and lone surrogates', () => {
  const json = '{"__proto__":{"é":"\\ud800"},"n":1812345678901001}';
  expect(JSON.stringify(toJson(fromJson(JSON.parse(json))))).toBe(json);
});

test('concat and slice count in bytes', () => {
  const joined = concat(fromText('é'), EMPTY, fromText('ab'));
  expect([slice(joined, 0, 1), slice(joined, 2)]).toEqual(['\xc3', 'ab']);
});

test('no key lies between a key and its successor', () => {
  forAll(edgy, edgy, (key, other) => other > key === other >= successor(key));
});

test('a prefix span holds exactly the keys with that prefix', () => {
  expect(prefixSpan('a\xff\xff')).toEqual({ key: 'a\xff\xff', end: 'b' });
  const prefixes = edgy.filter((prefix) => /[^\xff]/.test(prefix));
  forAll(prefixes, edgy, (prefix, other) => {
    const { key, end } = prefixSpan(prefix);
    return (key <= other && other < end) === other.startsWith(prefix);
  });
});

test.each(['', '\xff', '\xff\xff'])('the prefix %j has no span', (prefix) => {
  expect(() => prefixSpan(prefix)).toThrow(RangeError);
});
