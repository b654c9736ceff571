import { expect, test } from 'vitest';
import { checkUnitName, expandSpecifiers, isTemplate, templateOf } from '../../src/unitfile/name.js';

test.each([
  'a.service',
  'a:b_c-d.e@f.service',
  'web@.timer',
  'dev-x\\x2dy.device',
  `${'a'.repeat(248)}.service`,
])('accepts a name (%#)', (name) => expect(() => checkUnitName(name)).not.toThrow());

test.each([
  ['a.conf', /must end in/],
  ['service', /must end in/],
  ['.service', /cannot start with "."/],
  ['@a.service', /cannot start with "@"/],
  ['a/b.service', /holds "\/"/],
  ['a.service\n', /holds "\\n"/],
  ['data@1.mount', /cannot have an @/],
  [`${'a'.repeat(249)}.service`, /256 bytes/],
])('says what is wrong with a name (%#)', (name, message) => {
  expect(() => checkUnitName(name)).toThrow(message);
});

test('an instance runs from the first @ to the last dot', () => {
  expect(templateOf('a@b@c.d.service')).toBe('a@.service');
  expect(templateOf('a@.service')).toBeUndefined();
  expect(['a@.service', 'a@@.service', 'a.service'].map(isTemplate)).toEqual([true, false, false]);
});

test('specifiers are filled in once', () => {
  expect(expandSpecifiers('%n %N %p %i %%i %H %z 5%', 'a@b.c.service', { H: '%n' })).toBe(
    'a@b.c.service a@b.c a b.c %i %n %z 5%',
  );
});
