import { until } from './processes.js';

/** Lock calls on one gateway. Each uses a new lease unless `fields` name one, and gives the reply's body. */
export function lockHelpers(api) {
  const waiters = async (name) => (await api.get(`/v1/locks/${name}`)).body.waiters;

  async function take(name, fields = {}, signal = undefined) {
    const lease = fields.lease ?? (await api.grant());
    return (await api.post(`/v1/locks/${name}`, { ...fields, lease }, { signal })).body;
  }

  /** Resolves once the new waiter is in the queue. Its reply comes later, as `answer`. */
  async function queue(name, fields = {}, signal = undefined) {
    const lease = fields.lease ?? (await api.grant());
    const before = await waiters(name);
    const answer = take(name, { waitMs: 60_000, ...fields, lease }, signal);
    answer.catch(() => {});
    await until(async () => (await waiters(name)) > before, `a new waiter for ${name}`);
    return { lease, answer };
  }

  const release = ({ name, token }) => api.delete(`/v1/locks/${name}?token=${token}`);
  return { take, queue, release, waiters };
}
