import { quote, UnitFileError } from './error.js';

/** One word of a line, with its quotes and escapes resolved, and as it was written. */
interface Word {
  text: string;
  written: string;
}

const LETTER_ESCAPES = new Map(
  Object.entries({ a: '\x07', b: '\b', f: '\f', n: '\n', r: '\r', s: ' ', t: '\t', v: '\v' }),
);
const BYTE = /\\x(?!00)[0-9a-fA-F]{2}|\\(?!000)[0-3][0-7]{2}/g;
/** A run of escaped bytes, another escape, or one character. */
const PIECE = new RegExp(`(?:${BYTE.source})+|\\\\u[0-9a-fA-F]{4}|\\\\U[0-9a-fA-F]{8}|\\\\[^]|[^]`, 'g');
const SPACE = /^[ \t\r\n]$/;
const utf8 = new TextDecoder('utf-8', { ignoreBOM: true });

/** Splits a value as systemd does: at white space, with `"` and `'` grouping, and C escapes. */
export function splitWords(line: string): Word[] {
  const { words, openQuote } = scan(line, resolveEscape);
  if (openQuote) throw new UnitFileError(`a ${openQuote} is not closed in ${quote(line)}`);
  return words;
}

/** Splits a variable's value. Quotes group but need not close, and a backslash only protects what follows. */
export function splitValue(value: string): string[] {
  return scan(value, (written) => written.replace(/\\([\s\S])/g, '$1')).words.map(({ text }) => text);
}

function scan(line: string, resolve: (written: string) => string) {
  const words: Word[] = [];
  let word: Word | undefined;
  let openQuote: string | undefined;
  for (const [piece] of line.matchAll(PIECE)) {
    if (!openQuote && SPACE.test(piece)) {
      word = undefined;
      continue;
    }
    if (!word) {
      word = { text: '', written: '' };
      words.push(word);
    }
    word.written += piece;
    if (piece === openQuote) openQuote = undefined;
    else if (!openQuote && (piece === '"' || piece === "'")) openQuote = piece;
    else word.text += piece.length > 1 ? resolve(piece) : piece;
  }
  return { words, openQuote };
}

/** An unknown escape stays as written. So does one for NUL, which no argument can hold. */
function resolveEscape(written: string): string {
  const letter = written.charAt(1);
  if (written.length === 2) return LETTER_ESCAPES.get(letter) ?? (`\\"'`.includes(letter) ? letter : written);
  if (letter === 'u' || letter === 'U') {
    const point = Number.parseInt(written.slice(2), 16);
    const isCharacter = point > 0 && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
    return isCharacter ? String.fromCodePoint(point) : written;
  }
  const bytes = (written.match(BYTE) ?? []).map((byte) =>
    byte.startsWith('\\x') ? Number.parseInt(byte.slice(2), 16) : Number.parseInt(byte.slice(1), 8),
  );
  return utf8.decode(Uint8Array.from(bytes));
}
