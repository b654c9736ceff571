// Adds to a counter under a lock, for ever, by reading it and then writing it: only the fence keeps that right.
// It takes no notice of the lock's signal, as a careless program would not.
import { once } from 'node:events';

const [clientModule, url, ttlMs] = process.argv.slice(2);
const { Leasehold } = await import(clientModule);
const client = new Leasehold({ url, timeoutMs: 2000 });
const params = { path: { key: 'counter' } };
const say = (...words) => console.log(words.join(' '));

// On this signal it stops between its next read and write, so that the test can kill or freeze it there.
let trapped = false;
process.on('SIGUSR2', () => {
  trapped = true;
});

async function increment({ token, fence, signal }) {
  const { data } = await client.api.GET('/v1/keys/{key}', { params });
  const count = JSON.parse(data.value).count + 1;
  if (trapped) {
    trapped = false;
    const woken = once(process, 'SIGCONT');
    const keepRunning = setInterval(() => {}, 1000);
    say('trapped', token);
    await woken;
    clearInterval(keepRunning);
    say('woke', token, signal.aborted ? 'aborted' : 'unaware');
  }
  await client.api
    .PUT('/v1/keys/{key}', { params, body: { value: JSON.stringify({ count, token }), fence } })
    .then(
      () => say('wrote', token, count),
      (error) => say('refused', token, error.code),
    );
}

for (;;) {
  await client
    .withLock('counter', increment, { ttlMs: Number(ttlMs) })
    .catch((error) => say('failed', error.code));
  await new Promise((resolve) => setTimeout(resolve, 20));
}
