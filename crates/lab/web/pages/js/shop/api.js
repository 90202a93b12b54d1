// Client of the shop's API. The console proxies each request to an instance and names it in X-Instance.

import { createBadge, createElement, getElement } from '../dom.js';
import { parseResponse, sendRequest } from '../console-api.js';
import { t } from '../i18n.js';

/**
 * @typedef {{ id: number, name: string, description: string, price_cents: number }} Product
 * @typedef {{ product_id: number, quantity: number }} Line
 * @typedef {{ id: string, status: keyof typeof t.statuses, items: Line[], total_cents: number }} Order
 */

const REQUEST_LOG_SIZE = 8;

/** The buyer's token. Kept in sessionStorage, so it survives the reload of a language switch. */
export const session = {
  get token() {
    return sessionStorage.getItem('token');
  },
  set token(token) {
    if (token) sessionStorage.setItem('token', token);
    else sessionStorage.removeItem('token');
    dispatchEvent(new Event('session'));
  },
};

/**
 * @param {Response} response
 * @returns {HTMLElement} a badge with the instance and the cache tier that served the response
 */
export function createSourceBadge({ headers }) {
  const tier = headers.get('X-Cache') ?? 'neutral';
  const parts = [headers.get('X-Instance') ?? '–', new Map(Object.entries(t.tiers)).get(tier)];
  return createBadge(parts.filter(Boolean).join(' · '), tier);
}

/**
 * @param {string} method
 * @param {string} path under /api/v1
 * @param {{ body?: object, quiet?: boolean }} options `quiet` omits the request from the request log
 */
export async function sendShopRequest(method, path, { body, quiet } = {}) {
  const { token } = session;
  const response = await sendRequest(
    method,
    `/shop${path}`,
    body,
    token ? { Authorization: `Bearer ${token}` } : {},
  );
  if (token && response.status === 401) session.token = null;
  if (!quiet) {
    const list = getElement('request-log');
    list.prepend(
      createElement(
        'li',
        {},
        createElement('span', {}, `${method} ${path}`),
        `${response.status}`,
        createSourceBadge(response),
      ),
    );
    list.children[REQUEST_LOG_SIZE]?.remove();
  }
  return response;
}

/** @type {(...args: Parameters<typeof sendShopRequest>) => Promise<any>} */
export const callShop = async (...args) => parseResponse(await sendShopRequest(...args));

/**
 * @param {number} id
 * @returns {Promise<Product | undefined>} undefined if the product is deleted or the request fails
 */
export const findProduct = (id) => callShop('GET', `/products/${id}`, { quiet: true }).catch(() => undefined);
