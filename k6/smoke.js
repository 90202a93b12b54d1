// Smoke test: one request per main route, and read-after-write across instances.

import { check } from 'k6';
import { checkAudit, createBuyerTokens, createProduct, deleteProduct, logInAsAdmin } from './lib/admin.js';
import { parseJson, sendRequest } from './lib/api.js';
import { buildOptions } from './lib/scenarios.js';
import {
  checkSoldOut,
  createSale,
  initOversellCounter,
  purchaseConcurrently,
  saleThresholds,
} from './lib/sale.js';
import { baseUrls } from './lib/settings.js';
import { createSummaryHandler } from './lib/summary.js';

export const options = buildOptions(
  { smoke: { executor: 'shared-iterations', iterations: 1 } },
  // Too few requests for a latency threshold.
  { ...saleThresholds, sale_units_sold: ['count==1'], http_req_duration: [] },
);

export function setup() {
  const admin = logInAsAdmin();
  const sale = createSale(admin, 1, 0);
  initOversellCounter(sale);
  return { admin, sale, product: createProduct(admin, 2), buyerTokens: createBuyerTokens(admin, 2) };
}

/** @param {ReturnType<typeof setup>} data */
export default function ({ admin, sale, product, buyerTokens: [token, otherToken] }) {
  sendRequest('GET', '/me', { token });
  sendRequest('GET', '/me', { expected: [401] });
  sendRequest('GET', '/products');

  for (const baseUrl of baseUrls) sendRequest('GET', `/products/${product}`, { baseUrl });
  sendRequest('PATCH', `/products/${product}`, { token: admin, body: { price_cents: 1200 } });
  for (const baseUrl of baseUrls) {
    const { price_cents } = parseJson(sendRequest('GET', `/products/${product}`, { baseUrl }));
    check(price_cents, { 'every instance returns the new price': () => price_cents === 1200 });
  }

  const body = { items: [{ product_id: product, quantity: 2 }] };
  const order = parseJson(sendRequest('POST', '/orders', { token, body, expected: [201] }));
  check(order, { 'the order total uses the new price': () => order.total_cents === 2400 });
  sendRequest('POST', '/orders', { token: otherToken, body, expected: ['sold_out'] });
  sendRequest('GET', `/orders/${order.id}`, { token: otherToken, expected: [404] });
  sendRequest('POST', `/orders/${order.id}/pay`, { token });
  const { status } = parseJson(sendRequest('GET', `/orders/${order.id}`, { token }));
  check(status, { 'the order is paid': () => status === 'paid' });

  purchaseConcurrently(sale, token);
  purchaseConcurrently(sale, otherToken);
}

/** @param {ReturnType<typeof setup>} data */
export function teardown({ admin, sale, product }) {
  checkSoldOut(sale);
  deleteProduct(admin, product);
  checkAudit(admin);
}

export const handleSummary = createSummaryHandler('smoke');
