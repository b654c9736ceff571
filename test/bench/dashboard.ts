import { grantMany, openBuiltGateway } from '../dashboard/built-gateway.js';
import { launchBrowser } from '../support/browser.js';

const LEASES = 100_000;
const STORM = 50_000;

/** Types a search, and gives the time until the frame that shows its result. */
const timeSearch = (text: string) => `new Promise((resolve) => {
  const input = document.querySelector('input[type=search]');
  const startedAt = performance.now();
  input.value = ${JSON.stringify(text)};
  input.dispatchEvent(new Event('input'));
  requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - startedAt)));
})`;

/** How quick the page stays with 100,000 leases, and while 50,000 more arrive. */
export async function run() {
  const gateway = await openBuiltGateway('memory');
  const browser = await launchBrowser();
  try {
    await grantMany(gateway, 1, LEASES);
    const page = await browser.newPage();
    const total = (leases) =>
      page.getByText(new RegExp(`of ${leases.toLocaleString('en')} leases$`)).waitFor({ timeout: 120_000 });
    const timed = async (label, work) => {
      const startedAt = performance.now();
      await work();
      console.log(`${label}: ${Math.round(performance.now() - startedAt)} ms`);
    };

    await timed(`open the page and list ${LEASES} leases`, () =>
      page.goto(`${gateway.url}/ui#/leases`).then(() => total(LEASES)),
    );
    const searches = [];
    for (let id = 1; id < LEASES; id += 4999) searches.push(await page.evaluate(timeSearch(`node-${id}.`)));
    console.log(`search, median: ${Math.round(searches.sort((a, b) => a - b)[searches.length >> 1])} ms`);

    await page.getByRole('searchbox').fill('');
    await timed(`grant and show ${STORM} more`, () =>
      grantMany(gateway, LEASES + 1, LEASES + STORM).then(() => total(LEASES + STORM)),
    );
  } finally {
    await browser.close();
    await gateway.close();
  }
}
