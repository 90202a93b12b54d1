// Read-only user session. Product popularity follows a Zipf distribution.

import { check } from 'k6';
import { fetchJson, parseJson, sendRequest } from './api.js';
import { getPositiveInteger } from './settings.js';

const PAGE_SIZE = 100;

/** @returns {number[]} the ids of the first PRODUCTS products */
export function listProductIds() {
  const maxCount = getPositiveInteger('PRODUCTS', 1000);
  /** @type {number[]} */
  const ids = [];
  let after = '';
  do {
    /** @type {{items: {id: number}[], next?: string | number}} */
    const { items, next } = fetchJson('GET', `/products?limit=${PAGE_SIZE}${after}`);
    ids.push(...items.map(({ id }) => id));
    after = next ? `&after=${encodeURIComponent(next)}` : '';
  } while (after && ids.length < maxCount);
  if (ids.length === 0)
    throw new Error('GET /products returned no products. Run: flashmart seed --products 1000');
  return ids.slice(0, maxCount);
}

/**
 * Approximate Zipf distribution: the id of rank n is selected with probability proportional to 1/n.
 * @param {number[]} ids
 */
function pickByZipf(ids) {
  return ids[Math.floor((ids.length + 1) ** Math.random()) - 1];
}

/** @param {number[]} productIds */
export function browseProducts(productIds) {
  const id = pickByZipf(productIds);
  const response = sendRequest('GET', `/products/${id}`);
  check(response, { 'the response has the requested product id': () => parseJson(response).id === id });

  const sample = Math.random();
  if (sample < 0.3) {
    sendRequest('GET', `/products/${id}/stock`);
  } else if (sample < 0.4) {
    sendRequest('GET', `/products/${id}`, {
      headers: { 'If-None-Match': response.headers.Etag },
      expected: [304, 200],
    });
  } else if (sample < 0.5) {
    sendRequest('GET', '/products');
  } else if (sample < 0.55) {
    sendRequest('GET', '/best-sellers');
  }
}
