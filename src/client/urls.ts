import { invalid } from './errors.js';

export const DEFAULT_URL = 'http://127.0.0.1:7420';

/** Each gateway of a list, as it was written. */
export const splitUrls = (urls: string | readonly string[]) =>
  (typeof urls === 'string' ? urls.split(',') : urls).map((text) => text.trim()).filter(Boolean);

/** Each gateway once, checked, and with no final slash. */
export function parseUrls(urls: string | readonly string[]): string[] {
  const texts = splitUrls(urls);
  if (texts.length === 0) throw invalid('url names no gateway');
  const gateways = texts.map((text) => {
    if (text.includes('@')) throw invalid("a gateway's URL cannot hold a user or password; give a token");
    if (!/^https?:\/\/[^?#]+$/i.test(text) || !URL.canParse(text)) {
      throw invalid(`${JSON.stringify(text)} is not a gateway's URL, such as ${DEFAULT_URL}`);
    }
    return new URL(text).href.replace(/\/+$/, '');
  });
  return [...new Set(gateways)];
}
