import swagger from '@fastify/swagger';
import swaggerUi from '@fastify/swagger-ui';
import type { FastifySchema } from 'fastify';
import { VERSION } from '../version.js';
import type { App, RouteConfig } from './route.js';
import { problems } from './v1/schemas.js';

const TAGS = {
  leases: 'Who is alive: a lease lasts while it is renewed, and takes what it holds with it when it ends.',
  keys: 'Small values, kept for good or for as long as a lease.',
  locks: 'Who holds what: mutexes, semaphores and elections, with fencing tokens.',
  machines: 'The hosts that can run units.',
  units: 'What should run, and what agents report of it.',
  placements: 'What runs where.',
  discovery: 'How the first members of a cluster find each other.',
  events: 'Every change, in order, as server-sent events.',
  operations: 'Health, access, metrics and backup.',
};

/** Describes every route that has an `operationId`, and serves that at /openapi.json and /docs. */
export async function describeApi(app: App): Promise<void> {
  await app.register(swagger, {
    openapi: {
      openapi: '3.1.0',
      info: {
        title: 'Leasehold',
        version: VERSION,
        description: 'Who is alive, who holds what, and what runs where.',
        license: { name: 'Apache-2.0', identifier: 'Apache-2.0' },
      },
      servers: [{ url: '/', description: 'This gateway' }],
      tags: Object.entries(TAGS).map(([name, description]) => ({ name, description })),
      components: {
        securitySchemes: {
          bearer: { type: 'http', scheme: 'bearer', description: 'Needed with --tokens-file.' },
        },
      },
      security: [{ bearer: [] }, {}],
    },
    convertConstToEnum: true,
    transform: ({ schema, url, route }) => describeRoute(schema, url, route.config ?? {}),
    transformObject: (document) => nameSchemas('openapiObject' in document ? document.openapiObject : {}),
  });
  await app.register(async (docs) => {
    docs.addHook('onRoute', (route) => {
      route.config = { ...route.config, role: 'open' };
    });
    docs.get('/openapi.json', () => app.swagger());
    await docs.register(swaggerUi, {
      routePrefix: '/docs',
      staticCSP: true,
      theme: { title: 'Leasehold API' },
    });
  });
}

/** Adds what any route may answer, and gives a final `*` its name. */
function describeRoute(schema: FastifySchema | undefined, url: string, { role, wildcard }: RouteConfig) {
  if (!schema?.operationId) return { url, schema: { hide: true } };
  const common =
    role === 'open'
      ? problems('origin_not_allowed')
      : problems('invalid_request', 'unauthorized', 'forbidden', 'rate_limited', 'store_unavailable');
  const described: FastifySchema = {
    ...schema,
    description: [schema.description, role !== 'open' && `Least role: \`${role}\`.`]
      .filter(Boolean)
      .join('\n\n'),
    response: { ...common, ...(schema.body ? problems('too_large') : {}), ...(schema.response as object) },
    ...(role === 'open' && { security: [] }),
  };
  if (!wildcard) return { url, schema: described };
  const { '*': name, ...others } = (schema.params as { properties: Record<string, unknown> }).properties;
  const properties = { ...others, [wildcard]: name };
  described.params = { type: 'object', properties, required: Object.keys(properties) };
  return { url: url.replace('*', `:${wildcard}`), schema: described };
}

/** Moves each schema that has a `title` into the components, so that generated SDKs get named models. */
function nameSchemas<T extends { paths?: unknown; components?: object }>(document: T): T {
  const named = new Map<string, unknown>();
  const visit = (node: unknown): unknown => {
    if (Array.isArray(node)) return node.map(visit);
    if (typeof node !== 'object' || node === null) return node;
    const entries = Object.entries(node).map(([key, value]) => [
      key,
      /^examples?$/.test(key) ? value : visit(value),
    ]);
    const copy = Object.fromEntries(entries);
    if (typeof copy.title !== 'string') return copy;
    if (!named.has(copy.title)) named.set(copy.title, copy);
    return { $ref: `#/components/schemas/${copy.title}` };
  };
  const paths = visit(document.paths);
  const schemas = Object.fromEntries([...named].sort(([a], [b]) => (a < b ? -1 : 1)));
  return { ...document, paths, components: { ...document.components, schemas } };
}
