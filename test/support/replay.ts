import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * One exchange of a recorded transcript.
 *
 * An object pattern matches when each listed field does; other fields are ignored. An array matches item
 * by item, and must have the same length. Other values must be equal, except:
 *
 *     "<absent>"                       the field must not be there
 *     "<any>" "<string>" "<number>"    present; a non-empty string; a JSON number
 *     "<int>" "<int 1..9>"             a string of decimal digits, of any size; either bound may be left out
 *     "<re ^a+$>"                      a string that matches the regular expression
 *     "<... as NAME>"                  any of these but absent, also saving the value under NAME
 *     {"$unordered": [...]}            exactly these items, in any order
 *     {"$contains": [...]}             at least these items, in any order
 *
 * {{NAME}} inserts a saved value into any string of a request or pattern, and {{NAME+1}} adds to it.
 * Fields are matched in the order in which they are written.
 */
export interface Case {
  name?: string;
  /** A pause before sending. */
  delayMs?: number;
  /** By default POST when there is a body, else GET. */
  method?: string;
  path: string;
  headers?: Record<string, string>;
  /** Sent as JSON. */
  body?: unknown;
  /** Sent exactly as written, with no content type. */
  rawBody?: string;
  status: number | number[];
  /** A pattern for the JSON body. */
  expect?: unknown;
  /** Read this many lines of JSON, hang up, and match them as an array. */
  lines?: number;
  expectText?: string;
  /** A pattern for the headers, with names in lower case. */
  expectHeaders?: Record<string, unknown>;
  timeoutMs?: number;
}

const TIMEOUT_MS = 20_000;
const PLACEHOLDER = /^<(absent|any|string|number|int|re)(?: (.+?))??(?: as (\w+))?>$/;

/** Sends the cases in order, and returns every mismatch. */
export async function replay(baseUrl: string, cases: readonly Case[]): Promise<string[]> {
  if (cases.length === 0) throw new Error('there is no case to replay');
  const saved = new Map();
  const mismatches = [];
  for (const [index, each] of cases.entries()) {
    const problems = await play(baseUrl, each, saved).catch((error) => [error.message || error.code]);
    mismatches.push(...problems.map((problem) => `#${index + 1} ${each.name ?? each.path}: ${problem}`));
  }
  return mismatches;
}

async function play(baseUrl, each: Case, saved) {
  if (each.delayMs) await sleep(each.delayMs);
  const { status, headers, text } = await send(baseUrl, each, saved);
  if (![each.status].flat().includes(status)) {
    return [`status: wanted ${show(each.status)}, got ${status} ${show(text)}`];
  }
  const problems = match(each.expectHeaders ?? {}, headers, 'headers', saved);
  if (each.expectText !== undefined) problems.push(...match(each.expectText, text, 'text', saved));
  if (each.expect === undefined) return problems;
  let body: unknown;
  try {
    const lines = text.split('\n').slice(0, -1).slice(0, each.lines);
    body = each.lines ? lines.map((line) => JSON.parse(line)) : JSON.parse(text);
  } catch {
    return [...problems, `body: not JSON: ${show(text)}`];
  }
  return [...problems, ...match(each.expect, body, 'body', saved)];
}

function send(baseUrl, each: Case, saved): Promise<{ status: number; headers: object; text: string }> {
  const body =
    each.rawBody === undefined ? JSON.stringify(fill(each.body, saved)) : fill(each.rawBody, saved);
  const headers = each.body === undefined ? {} : { 'content-type': 'application/json' };
  for (const [name, value] of Object.entries(fill(each.headers ?? {}, saved)))
    headers[name.toLowerCase()] = value;
  if (body !== undefined) headers['content-length'] = Buffer.byteLength(body);
  const method = each.method ?? (body === undefined ? 'GET' : 'POST');
  const signal = AbortSignal.timeout(each.timeoutMs ?? TIMEOUT_MS);

  return new Promise((resolve, reject) => {
    let text = '';
    const fail = (error) => reject(signal.aborted ? new Error(`timed out having read ${show(text)}`) : error);
    const sent = request(
      baseUrl + fill(each.path, saved),
      { method, headers, signal, agent: false },
      (response) => {
        const finish = () => resolve({ status: response.statusCode, headers: response.headers, text });
        response.setEncoding('utf8').on('error', fail).on('end', finish);
        response.on('data', (chunk) => {
          text += chunk;
          if (!each.lines || text.split('\n').length <= each.lines) return;
          finish();
          sent.destroy();
        });
      },
    );
    sent.on('error', fail).end(body);
  });
}

/** Puts saved values in place of {{NAME}}. */
function fill(value, saved) {
  if (Array.isArray(value)) return value.map((item) => fill(item, saved));
  if (isObject(value)) {
    return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, fill(inner, saved)]));
  }
  if (typeof value !== 'string') return value;
  return value.replace(/\{\{(\w+)([+-]\d+)?\}\}/g, (_, name, offset) => {
    if (!saved.has(name)) throw new Error(`{{${name}}} was never saved`);
    return String(offset ? BigInt(saved.get(name)) + BigInt(offset) : saved.get(name));
  });
}

function match(pattern, got, at, saved): string[] {
  if (Array.isArray(pattern)) {
    if (!Array.isArray(got) || got.length !== pattern.length) {
      return [`${at}: wanted ${pattern.length} items, got ${show(got)}`];
    }
    return pattern.flatMap((item, index) => match(item, got[index], `${at}[${index}]`, saved));
  }
  const isSet = pattern?.$unordered ?? pattern?.$contains;
  if (isObject(pattern) && !isSet && isObject(got)) {
    return Object.entries(pattern).flatMap(([name, inner]) =>
      match(inner, got[name], `${at}.${name}`, saved),
    );
  }
  try {
    const wanted = isObject(pattern) ? pattern : fill(pattern, saved);
    const fits = isSet ? fitsSet(wanted, got, saved) : fitsValue(wanted, got, saved);
    return fits ? [] : [`${at}: wanted ${show(wanted)}, got ${show(got)}`];
  } catch (error) {
    return [`${at}: ${error.message}`];
  }
}

function fitsValue(wanted, got, saved) {
  const placeholder = typeof wanted === 'string' && PLACEHOLDER.exec(wanted);
  if (!placeholder) return wanted === got;
  const [, kind, argument = '', name] = placeholder;
  // Saved even when wrong, so that one fault is one mismatch.
  if (name && got !== undefined) saved.set(name, got);
  if (kind === 'absent') return got === undefined;
  if (kind === 'any') return got !== undefined;
  if (kind === 'number') return typeof got === 'number';
  if (typeof got !== 'string') return false;
  if (kind === 'string') return got !== '';
  if (kind === 're') return new RegExp(argument).test(got);
  const [low, high] = argument.split('..');
  return (
    /^-?\d+$/.test(got) && (!low || BigInt(got) >= BigInt(low)) && (!high || BigInt(got) <= BigInt(high))
  );
}

function fitsSet({ $unordered, $contains }, got, saved) {
  if (!Array.isArray(got) || ($unordered && got.length !== $unordered.length)) return false;
  const found = assign($unordered ?? $contains, got, saved);
  for (const [name, value] of found ?? []) saved.set(name, value);
  return found !== undefined;
}

/** Gives each pattern an item of its own, backtracking. Returns the saved values if that can be done. */
function assign([pattern, ...rest], items, saved) {
  if (pattern === undefined) return saved;
  for (const [index, item] of items.entries()) {
    const trial = new Map(saved);
    const found =
      match(pattern, item, '', trial).length === 0 && assign(rest, items.toSpliced(index, 1), trial);
    if (found) return found;
  }
  return undefined;
}

const isObject = (value) => value !== null && typeof value === 'object' && !Array.isArray(value);
const show = (value) => (value === undefined ? 'nothing' : JSON.stringify(value).slice(0, 240));
