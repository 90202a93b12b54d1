// End-to-end tests of the console. They run in order against one fresh demo.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { after, test } from 'node:test';
import {
  CROSS_ORIGIN_HOST,
  PHONE_VIEWPORT,
  browser,
  clickButton,
  createProduct,
  demo,
  openPage,
  waitForText,
} from './browser.js';

after(() => browser.close());

test('HTML in product names and usernames is escaped from the product list to a paid order', async (t) => {
  const name = '<script>document.title = "run"</script><img src=x>';
  const id = await createProduct({ name, description: name, price_cents: 1250, stock: 5 });
  const page = await openPage(t, 'shop');
  await waitForText(page, '#products .badge', /^[AB] · (local|Redis|MySQL)$/);
  await page.getByLabel('Username').fill('<script>');
  await clickButton(page, '#log-in', 'Sign up');
  await waitForText(page, '#username', '<script>');

  await page.getByLabel('Product id').fill(String(id));
  await clickButton(page, '#product-search', 'Search');
  await waitForText(page, '#products h3', name);
  await clickButton(page, '#products', 'Add');
  await clickButton(page, '#cart', 'Add');
  await waitForText(page, '#cart', name);
  await clickButton(page, 'aside', 'Check out ¥25.00');
  await waitForText(page, '#orders li', `${name} × 2`);
  await clickButton(page, '#orders', 'Pay');
  await waitForText(page, '#orders .badge', /^paid$/);
  assert.equal(await page.locator('#shop-view :is(script, img)').count(), 0);
});

test('a purchase deducts one unit of sale stock, and cancelling restores it', async (t) => {
  const page = await openPage(t, 'shop');
  await waitForText(page, '#sale-clock', /^23:\d\d:\d\d$/);
  await clickButton(page, '#sale', 'Buy now');
  await waitForText(page, '#toast', 'Log in first.');
  await clickButton(page, '#log-in', 'Log in');
  await waitForText(page, '#username', 'buyer');
  await clickButton(page, '#sale', 'Buy now');
  await waitForText(page, '#sale-left', '99 of 100 left');
  await clickButton(page, '#sale', 'Buy now');
  await waitForText(page, '#toast', 'reached the purchase limit');
  await clickButton(page, '#orders', 'Cancel');
  await waitForText(page, '#sale-left', '100 of 100 left');
});

test('a price edited by SQL reaches the storefront', async (t) => {
  const page = await openPage(t, 'shop');
  await waitForText(page, '#products li', '¥199.00');
  await page.getByRole('link', { name: 'System' }).click();
  await page.getByLabel('price_cents').fill('12345');
  await clickButton(page, '#price', 'Run');
  await waitForText(page, '#price-result', /Instance A served.*Instance B served/);
  await page.getByRole('link', { name: 'Shop' }).click();
  await clickButton(page, '#shop-view', 'Reload');
  await waitForText(page, '#products li', '¥123.45');
});

test('the load generator sells out a sale, and the audit balances', async (t) => {
  const page = await openPage(t, 'system');
  await page.locator('#strategies').getByText('lock').click();
  await page.getByLabel('Requests/s').fill('100');
  await page.getByRole('spinbutton', { name: 'Sale stock' }).fill('30');
  await page.getByLabel('Seconds').fill('300');
  await page.locator('#load-start').click();
  await waitForText(page, '#node-clients', /Requests\/s[1-9]\d/);
  await waitForText(page, '#load-counters', /· 30 orders · [1-9]\d* rejected/);
  await clickButton(page, '#load-form', 'Stop the load');
  await page.locator('#load-start').waitFor();
  await waitForText(page, '#summary', /stock0 \/ 30AuditBalanced/);
  await page.getByRole('link', { name: 'Shop' }).click();
  await waitForText(page, '#sale-label', 'lock strategy');
});

test('a server fault opens its circuit breaker, and recovery closes it', async (t) => {
  const page = await openPage(t, 'system');
  for (const [server, action] of [
    ['Redis', 'Kill'],
    ['MySQL', 'Hang'],
  ]) {
    const node = `#node-${server.toLowerCase()}`;
    await clickButton(page, node, action);
    await waitForText(page, '#node-a', `${server} breakeropen`);
    await clickButton(page, node, 'Restore');
    await waitForText(page, '#node-a', `${server} breakerclosed`);
  }
});

test('with one instance killed, the other serves the shop', async (t) => {
  const page = await openPage(t, 'system');
  await clickButton(page, '#node-a', 'Kill');
  await waitForText(page, '#node-a', 'Requests/s–');
  const shop = await openPage(t, 'shop');
  await waitForText(shop, '#products .badge', /^B/);
  assert.equal(await shop.locator('#products .badge', { hasText: /^B/ }).count(), 12);
  await clickButton(page, '#node-a', 'Restore');
  await waitForText(page, '#node-a', 'running');
});

test('an experiment runs and shows its chart', async (t) => {
  const page = await openPage(t, 'experiments');
  await page.locator('[data-name="penetration"]').click();
  await clickButton(page, '#experiments-view', 'Run');
  await waitForText(page, '[data-name="penetration"] .badge', /passed|failed/);
  assert.equal(
    await page.locator('#experiment-list .badge').innerText(),
    'passed',
    await page.innerText('pre'),
  );
  const chart = page.locator('#experiment-chart');
  await chart.waitFor();
  await chart.evaluate((/** @type {HTMLImageElement} */ image) => image.decode());
});

test('a Chinese browser gets Chinese, and every view fits a phone', async (t) => {
  const page = await openPage(t, 'system', { viewport: PHONE_VIEWPORT, locale: 'zh-CN' });
  for (const [view, selector, text] of [
    ['商城', '#products li', '加入购物车'],
    ['实验', '#experiment-title', /\p{Script=Han}/u],
    ['系统监控', '#node-a', '熔断器'],
  ]) {
    await page.getByRole('link', { name: view }).click();
    await waitForText(page, String(selector), text);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE_VIEWPORT.width);
    assert.doesNotMatch(await page.innerText('body'), /undefined|NaN/);
  }
  await page.getByRole('link', { name: 'English' }).click();
  await waitForText(page, '#node-a', 'Redis breaker');
});

test('the console requires the token in its URL', async (t) => {
  const page = await browser.newPage();
  t.after(() => page.close());
  const { origin } = new URL(demo.CONSOLE_URL);
  assert.equal((await page.goto(origin))?.status(), 403);
  assert.equal((await page.goto(`${origin}/?token=wrong`))?.status(), 403);

  await page.goto(demo.CONSOLE_URL);
  assert.equal((await page.goto(origin))?.status(), 200);
  await waitForText(page, '#node-a', 'running');
});

test('a cross-origin page cannot call the API, read data or frame the console', async (t) => {
  const site = createServer((_, response) =>
    response.end(`<html><iframe src="${demo.CONSOLE_URL}"></iframe>`),
  );
  await once(site.listen(0, '127.0.0.1'), 'listening');
  t.after(() => site.close());
  const { port } = /** @type {import('node:net').AddressInfo} */ (site.address());
  // The browser holds the console's cookie, as it does when a user has the console open.
  const page = await browser.newPage();
  await page.goto(demo.CONSOLE_URL);
  await page.goto(`http://${CROSS_ORIGIN_HOST}:${port}`);
  assert.equal(await page.frames()[1].locator('#diagram').count(), 0);

  const outcomes = await page.evaluate(async (url) => {
    const headers = { 'X-Flashmart-Console': '1', 'Content-Type': 'application/json' };
    const kill = { method: 'POST', body: '{"target": "b", "action": "kill"}', headers };
    const attempts = await Promise.allSettled([
      fetch(`${url}/api/setup`, { headers }),
      fetch(`${url}/api/faults`, kill),
      fetch(`${url}/api/faults`, { ...kill, mode: 'no-cors' }),
    ]);
    return attempts.map(({ status }) => status);
  }, new URL(demo.CONSOLE_URL).origin);
  assert.deepEqual(outcomes.slice(0, 2), ['rejected', 'rejected']);

  const rebound = await page.goto(demo.CONSOLE_URL.replace('127.0.0.1', CROSS_ORIGIN_HOST));
  assert.equal(rebound?.status(), 403);
  const consolePage = await openPage(t, 'system');
  assert.equal(await consolePage.locator('#node-b .badge').innerText(), 'running');
});
