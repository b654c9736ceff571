import { randomBytes } from 'node:crypto';
import cors from '@fastify/cors';
import type { TypeBoxTypeProvider } from '@fastify/type-provider-typebox';
import Fastify, { type FastifyBaseLogger, LogController } from 'fastify';
import { invalid, Refusal } from '../core/errors.js';
import type { Core } from '../core/index.js';
import { MAX_BODY_BYTES, parseBodies, parseNativeBody } from './body.js';
import { dashboardRoutes } from './dashboard.js';
import { etcdDiscoveryDialect } from './dialects/discovery/index.js';
import { etcdDialect } from './dialects/etcd/index.js';
import { fleetDialect } from './dialects/fleet/index.js';
import { kubernetesDialect } from './dialects/kubernetes/index.js';
import { versionRoute } from './dialects/version.js';
import { sendProblem } from './errors.js';
import { type GuardOptions, guard } from './guard.js';
import { describeApi } from './openapi.js';
import type { App, Routes, Services } from './route.js';
import type { Streams } from './streams.js';
import { nativeApi } from './v1/index.js';
import { useSchemas } from './validation.js';

export interface AppOptions extends GuardOptions {
  /** The address that others should use for the gateway. By default, the one that each request used. */
  publicUrl?: string;
  /** How long an idle connection stays open. Keep it above the balancer's own limit. Default 75 s. */
  idleTimeoutMs?: number;
}

const APIS: Routes[] = [
  nativeApi,
  etcdDialect,
  etcdDiscoveryDialect,
  kubernetesDialect,
  fleetDialect,
  versionRoute,
  dashboardRoutes,
];

/** Builds the HTTP app over core, without listening. */
export async function buildApp(core: Core, streams: Streams, options: AppOptions): Promise<App> {
  const idPrefix = randomBytes(4).toString('hex');
  let requests = 0;
  const app: App = Fastify({
    loggerInstance: core.context.log as FastifyBaseLogger,
    logController: new LogController({ disableRequestLogging: true }),
    // A logger for each request would cost more than a renewal does; lines name their `reqId` instead.
    childLoggerFactory: (logger) => logger,
    genReqId: () => `${idPrefix}-${++requests}`,
    bodyLimit: MAX_BODY_BYTES,
    keepAliveTimeout: options.idleTimeoutMs ?? 75_000,
    return503OnClosing: false,
    exposeHeadRoutes: false,
    // Names have limits of their own, with clearer messages than a router's.
    routerOptions: { maxParamLength: 16_384 },
    frameworkErrors: (_error, request, reply) =>
      sendProblem(invalid('the path is not valid percent-encoded UTF-8'), request, reply),
  }).withTypeProvider<TypeBoxTypeProvider>();

  useSchemas(app);
  parseBodies(app, parseNativeBody);
  app.setErrorHandler(sendProblem);
  app.setNotFoundHandler((request) => {
    throw new Refusal('not_found', `no route answers ${request.method} at this path; /docs lists them`);
  });

  app.addHook('onRequest', guard(options));
  if (options.allowOrigins?.length) {
    await app.register(cors, {
      origin: options.allowOrigins.includes('*') || [...options.allowOrigins],
      methods: ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE'],
      exposedHeaders: ['retry-after'],
      maxAge: 600,
    });
  }
  await describeApi(app);

  const services: Services = {
    ...core,
    streams,
    publicUrl: (request) => options.publicUrl?.replace(/\/+$/, '') ?? `${request.protocol}://${request.host}`,
    isToken: () => undefined,
  };
  for (const routes of APIS) app.register(async (scope: App) => routes(scope, services));
  return app;
}
