// Test fixtures: headless Chromium, and the running demo described by ENV_FILE (default .demo.env).

import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { parseEnv } from 'node:util';
import { chromium } from 'playwright-core';

/** Long enough for a debug build to restart MySQL on a loaded machine. */
const TIMEOUT_MS = 120_000;

export const DESKTOP_VIEWPORT = { width: 1440, height: 900 };
export const PHONE_VIEWPORT = { width: 375, height: 740 };
/** A host name that the browser resolves to 127.0.0.1, to simulate DNS rebinding. */
export const CROSS_ORIGIN_HOST = 'other-site.test';

export const demo = /** @type {Record<string, string>} */ (
  parseEnv(readFileSync(process.env.ENV_FILE ?? '.demo.env', 'utf8'))
);

const candidatePaths = (process.env.PATH ?? '')
  .split(delimiter)
  .map((directory) => join(directory, 'chromium'));
const executablePath = process.env.CHROMIUM ?? candidatePaths.find(existsSync);
assert(executablePath, 'Put chromium on PATH, or its path in CHROMIUM.');

export const browser = await chromium.launch({
  executablePath,
  args: [`--host-resolver-rules=MAP ${CROSS_ORIGIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1`],
});

/**
 * Opens a console page. A script error or a Content Security Policy violation fails the test.
 * @param {import('node:test').TestContext} test
 * @param {string} view 'system', 'shop' or 'experiments'
 * @param {import('playwright-core').BrowserContextOptions} [options]
 */
export async function openPage(test, view, options) {
  const page = await browser.newPage({ viewport: DESKTOP_VIEWPORT, locale: 'en-US', ...options });
  page.setDefaultTimeout(TIMEOUT_MS);
  /** @type {string[]} */
  const errors = [];
  page.on('pageerror', (error) => errors.push(error.message));
  page.on('console', (line) => line.text().includes('Content Security Policy') && errors.push(line.text()));
  test.after(async () => {
    await page.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(`${demo.CONSOLE_URL}#${view}`);
  return page;
}

/**
 * Waits until an element matching `selector` contains `hasText`.
 * @param {import('playwright-core').Page} page
 * @param {string} selector
 * @param {string | RegExp} hasText
 */
export const waitForText = (page, selector, hasText) => page.locator(selector, { hasText }).first().waitFor();

/**
 * @param {import('playwright-core').Page} page
 * @param {string} parentSelector
 * @param {string} name
 */
export const clickButton = (page, parentSelector, name) =>
  page.locator(parentSelector).getByRole('button', { name, exact: true }).first().click();

/**
 * @param {object} product
 * @returns {Promise<number>} the product id
 */
export async function createProduct(product) {
  const response = await fetch(`${demo.BASE_URL.split(',')[0]}/api/v1/products`, {
    method: 'POST',
    headers: { Authorization: `Bearer ${demo.ADMIN_TOKEN}`, 'Content-Type': 'application/json' },
    body: JSON.stringify(product),
  });
  assert.equal(response.status, 201);
  return (await response.json()).id;
}
