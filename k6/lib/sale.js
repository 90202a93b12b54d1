// Flash-sale purchases, counted on the client side, independently of the server's audit.

import { check, sleep } from 'k6';
import { Counter } from 'k6/metrics';
import { createProduct } from './admin.js';
import { fetchJson, parseJson, sendBatch, sendRequest } from './api.js';
import { baseUrls, getSetting } from './settings.js';

/** @typedef {{id: number, remaining: number, per_user_limit: number, strategy: string}} Sale */

const DAY_MS = 86_400_000;
/** Maximum staleness of `remaining` in GET /sales/{id}. */
const STOCK_STALENESS_SECONDS = 2;
/** k6's default limit on concurrent requests per host (batchPerHost). */
const MAX_CONCURRENT_REQUESTS = 6;

// Thresholds are fixed before the stock is known, so this is initialized to -stock and must end <= 0.
const oversellCounter = new Counter('sale_oversold');
const soldCounter = new Counter('sale_units_sold');
const rejectionCounter = new Counter('sale_rejections');

export const saleThresholds = { sale_oversold: ['count<=0'] };

/**
 * @param {string} token
 * @param {number} stock
 * @param {number} durationSeconds duration of the test
 * @returns {Sale}
 */
export function createSale(token, stock, durationSeconds) {
  const body = {
    product_id: createProduct(token, stock),
    price_cents: 100,
    stock,
    // One day of margin on each side tolerates clock skew between k6 and the server.
    starts_at: new Date(Date.now() - DAY_MS).toISOString(),
    ends_at: new Date(Date.now() + durationSeconds * 1000 + DAY_MS).toISOString(),
    strategy: getSetting('STRATEGY')?.toLowerCase(),
  };
  return fetchJson('POST', '/sales', { token, body, expected: [201] });
}

/** @param {Sale} sale */
export function initOversellCounter(sale) {
  oversellCounter.add(-sale.remaining);
  console.info(`Sale ${sale.id} has ${sale.remaining} units, sold with the ${sale.strategy} strategy.`);
}

/**
 * Sends per_user_limit + 1 concurrent purchases, spread over the instances, and pays for each order.
 * @param {Sale} sale
 * @param {string} token
 */
export function purchaseConcurrently(sale, token) {
  const requests = Array.from(
    { length: Math.min(sale.per_user_limit + 1, MAX_CONCURRENT_REQUESTS) },
    (_, index) => ({
      token,
      baseUrl: baseUrls[index % baseUrls.length],
      expected: [201, 'sold_out', 'limit_reached'],
    }),
  );
  const responses = sendBatch('POST', `/sales/${sale.id}/purchases`, requests);
  const orders = responses.filter(({ status }) => status === 201);

  oversellCounter.add(orders.length);
  soldCounter.add(orders.length);
  rejectionCounter.add(responses.filter(({ status }) => status === 409).length);
  check(orders, { 'no buyer exceeds per_user_limit': () => orders.length <= sale.per_user_limit });
  // An unpaid order would expire, and its restored unit would be counted twice.
  for (const order of orders) sendRequest('POST', `/orders/${parseJson(order).id}/pay`, { token });
}

/** @param {Sale} sale */
export function checkSoldOut(sale) {
  sleep(STOCK_STALENESS_SECONDS);
  const { remaining } = fetchJson('GET', `/sales/${sale.id}`);
  check(remaining, { 'the sale is sold out': () => remaining === 0 });
}
