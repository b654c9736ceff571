import { afterAll, onTestFinished } from 'vitest';
import { Leasehold } from '../../src/client/index.js';
import { openGateway } from './gateway.js';

/**
 * Gives a function like `testGateway`, whose gateways close while later tests run. After a stream is
 * aborted, fetch opens a spare connection, for which a closing gateway waits some seconds.
 */
export function gatewaysClosedInBackground() {
  const closing = [];
  afterAll(() => Promise.all(closing));
  return async (kind, options = {}) => {
    const gateway = await openGateway(kind, options);
    onTestFinished(() => void closing.push(gateway.close()));
    return gateway;
  };
}

const STATES = {
  loaded: { activeState: 'inactive', subState: 'dead' },
  '/bin/run': { activeState: 'active', subState: 'running' },
  '/bin/quit': { activeState: 'inactive', subState: 'dead', message: 'exited with code 0' },
  '/bin/once': { activeState: 'inactive', subState: 'exited' },
  '/bin/fail': {
    activeState: 'failed',
    subState: 'failed',
    message: 'exited with code 3\nno \u001b[2Jconfig',
  },
};

/**
 * A machine that follows the agent protocol but runs nothing: a unit's program, one of those above, says
 * what it reports. It leaves when the test ends. While `stuck`, it never reports a unit stopped.
 */
export async function stubAgent(gateway, id, registration = {}) {
  const lease = await gateway.grant();
  await gateway.put(`/v1/machines/${id}`, { lease, ...registration });
  const leaving = new AbortController();
  const agent = {
    stuck: false,
    report: (unit, hash, state) =>
      gateway.put(`/v1/units/${unit}/states/${id}`, { hash, loadState: 'loaded', ...state }),
  };

  async function take({ unit, options, hash, desiredState, token }) {
    const [program] = options.find(({ name }) => name === 'ExecStart').value.split(' ');
    const launched = desiredState === 'launched';
    await agent.report(unit, hash, { ...STATES[launched ? program : 'loaded'], token });
    await gateway.call(launched ? 'PUT' : 'DELETE', `/v1/units/${unit}/heartbeats/${id}`);
  }

  async function drop({ unit }) {
    await gateway.delete(`/v1/units/${unit}/heartbeats/${id}`);
    await gateway.delete(`/v1/units/${unit}/states/${id}`);
  }

  async function follow() {
    const client = new Leasehold({ url: gateway.url });
    for await (const { event, data } of client.stream(`/v1/machines/${id}/events`, {
      signal: leaving.signal,
    })) {
      if (event === 'assignments') for (const assignment of data.assignments) await take(assignment);
      if (event === 'assigned') await take(data);
      if (event === 'unassigned' && !agent.stuck) await drop(data);
    }
  }

  follow().catch((error) => {
    if (!leaving.signal.aborted && error.code !== 'machine_not_found') throw error;
  });
  onTestFinished(async () => {
    leaving.abort();
    await gateway.delete(`/v1/leases/${lease}`);
  });
  return agent;
}
