import type { Dispatcher } from 'undici';
import { invalid } from './errors.js';

/** These work in Node only: a browser has its own trust store and proxy settings. */
export interface NetworkOptions {
  /** The certificate authorities to trust instead of the system's, as PEM. */
  ca?: string | Uint8Array;
  /** A client certificate, as PEM. */
  cert?: string | Uint8Array;
  /** The client certificate's private key, as PEM. */
  key?: string | Uint8Array;
  /** A URL or `host:port`. Default: `https_proxy` or `http_proxy`, unless `no_proxy` says otherwise. */
  proxy?: string;
}

export type Fetch = (url: string, init: RequestInit) => Promise<Response>;

/** Checks the options at once. What it returns gives the `fetch` to use, loading undici only if need be. */
export function network({ proxy, ...pems }: NetworkOptions): () => Fetch | Promise<Fetch> {
  const needsTls = Boolean(pems.ca ?? pems.cert ?? pems.key);
  const undiciVersion = globalThis.process?.versions?.undici;
  if (!undiciVersion) {
    if (needsTls || proxy) throw invalid('ca, cert, key and proxy work only in Node');
    return () => (url, init) => fetch(url, init);
  }
  if (!pems.cert !== !pems.key) throw invalid('give both cert and key, or neither');

  const httpProxy = proxyUrl(proxy || process.env.http_proxy || process.env.HTTP_PROXY);
  const httpsProxy = proxyUrl(proxy || process.env.https_proxy || process.env.HTTPS_PROXY);
  if (!needsTls && !httpProxy && !httpsProxy) {
    const builtIn = builtInFetch(undiciVersion);
    return () => builtIn;
  }

  async function load(): Promise<Fetch> {
    // Bundlers follow only a literal name, so this keeps undici out of browser bundles.
    const name = 'undici';
    const undici: typeof import('undici') = await import(/* webpackIgnore: true */ /* @vite-ignore */ name);
    const [ca, cert, key] = [pems.ca, pems.cert, pems.key].map((pem) => pem && Buffer.from(pem));
    const agent = new undici.EnvHttpProxyAgent({
      httpProxy,
      httpsProxy,
      noProxy: proxy ? '' : undefined,
      // Proxies commonly allow CONNECT only for https.
      proxyTunnel: false,
      connect: { ca, cert, key },
      requestTls: { ca, cert, key },
    });
    const dispatcher = untimed(() => agent);
    return (url, init) => (undici.fetch as unknown as Fetch)(url, { ...init, dispatcher } as RequestInit);
  }
  let loaded: Promise<Fetch> | undefined;
  return () => (loaded ??= load());
}

function builtInFetch(undiciVersion: string): Fetch {
  // Node keeps its dispatcher under this shared symbol, and `setGlobalDispatcher` replaces it there.
  const slot = Symbol.for(`undici.globalDispatcher.${Number.parseInt(undiciVersion, 10) < 8 ? 1 : 2}`);
  const dispatcher = untimed(() => Reflect.get(globalThis, slot));
  return (url, init) => fetch(url, { ...init, dispatcher } as RequestInit);
}

/** Node's fetch gives up after five silent minutes, which would cost a waiter its place in the queue. */
function untimed(dispatcher: () => Dispatcher): Pick<Dispatcher, 'dispatch'> {
  return {
    dispatch: (options, handler) =>
      dispatcher().dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler),
  };
}

function proxyUrl(proxy: string | undefined): string {
  if (!proxy) return '';
  const url = proxy.includes('://') ? proxy : `http://${proxy}`;
  // The text may hold a password, so the error does not repeat it.
  if (!URL.canParse(url) || !/^https?:/i.test(url)) {
    throw invalid('the proxy must be host:port, or an http or https URL');
  }
  return url;
}
