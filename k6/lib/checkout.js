// Checkouts that contend for a few products, listed in random order in each cart.

import { check } from 'k6';
import { Counter } from 'k6/metrics';
import { createProduct } from './admin.js';
import { parseJson, pickRandom, sendRequest } from './api.js';

const PRODUCT_TAGS = ['a', 'b', 'c', 'd', 'e'];
const RETRY_PROBABILITY = 0.1;
const CANCEL_PROBABILITY = 0.2;

// Per product: initialized to -stock and incremented per unit paid; the final value must be <= 0.
const oversellCounter = new Counter('checkout_oversold');
const orderCounter = new Counter('checkout_orders');
const rejectionCounter = new Counter('checkout_rejections');

export const checkoutThresholds = {
  checkout_orders: ['count>0'],
  ...Object.fromEntries(PRODUCT_TAGS.map((tag) => [`checkout_oversold{product:${tag}}`, ['count<=0']])),
};

/**
 * @param {string} token
 * @param {number} stock per product
 * @returns {number[]} the product ids
 */
export function createCheckoutProducts(token, stock) {
  return PRODUCT_TAGS.map((product) => {
    oversellCounter.add(-stock, { product });
    return createProduct(token, stock);
  });
}

/**
 * Orders up to three products, retries with RETRY_PROBABILITY, then pays or cancels.
 * @param {number[]} products
 * @param {string} token
 */
export function checkOut(products, token) {
  const selectedIds = new Set([pickRandom(products), pickRandom(products), pickRandom(products)]);
  const items = Array.from(selectedIds, (id) => ({ product_id: id, quantity: pickRandom([1, 2]) }));
  const options = { token, body: { items }, headers: { 'Idempotency-Key': crypto.randomUUID() } };

  const response = sendRequest('POST', '/orders', { ...options, expected: [201, 'sold_out'] });
  if (response.status === 409) rejectionCounter.add(1);
  if (response.status !== 201) return;
  orderCounter.add(1);
  const { id } = parseJson(response);

  if (Math.random() < RETRY_PROBABILITY) {
    const retry = sendRequest('POST', '/orders', { ...options, expected: [201] });
    check(retry, { 'a retry returns the original order': () => parseJson(retry).id === id });
  }
  if (Math.random() < CANCEL_PROBABILITY) {
    sendRequest('POST', `/orders/${id}/cancel`, { token });
    return;
  }
  sendRequest('POST', `/orders/${id}/pay`, { token });
  for (const { product_id, quantity } of items) {
    oversellCounter.add(quantity, { product: PRODUCT_TAGS[products.indexOf(product_id)] });
  }
}
