// Order placement and the current user's order list.

import { createBadge, createButton, createElement, getElement, getInput, showToast } from '../dom.js';
import { formatMoney, t } from '../i18n.js';
import { callShop, findProduct, session } from './api.js';

const PAGE_SIZE = 6;
const STATUS_COLORS = { pending: 'warning', paid: 'success', cancelled: 'neutral', expired: 'neutral' };

/** @param {import('./api.js').Order} order */
async function createOrderRow({ id, status, items, total_cents }) {
  const lines = items.map(async ({ product_id, quantity }) => {
    const name = (await findProduct(product_id))?.name ?? `#${product_id}`;
    return createElement('div', {}, `${name} × ${quantity}`);
  });
  const actions = /** @type {const} */ (['pay', 'cancel']).map((action) =>
    createButton(t[action], () => callShop('POST', `/orders/${id}/${action}`).finally(refreshOrders)),
  );
  return createElement(
    'li',
    {},
    createElement('div', {}, ...(await Promise.all(lines))),
    createElement('strong', {}, formatMoney(total_cents)),
    createBadge(t.statuses[status], STATUS_COLORS[status]),
    ...(status === 'pending' ? actions : []),
  );
}

/** Incremented per call of `refreshOrders`, so that a slow response cannot overwrite a newer one. */
let latestGeneration = 0;

/** Keeps the displayed orders if the request fails. */
export async function refreshOrders() {
  const generation = ++latestGeneration;
  /** @type {{ items: import('./api.js').Order[] } | null} */
  const page = session.token
    ? await callShop('GET', `/orders?limit=${PAGE_SIZE}`, { quiet: true }).catch(() => null)
    : { items: [] };
  if (!page) return;
  const rows = await Promise.all(page.items.map(createOrderRow));
  const placeholder = createElement('li', { class: 'note' }, session.token ? t.noOrders : t.logInFirst);
  if (generation === latestGeneration)
    getElement('orders').replaceChildren(...(rows.length > 0 ? rows : [placeholder]));
}

/**
 * @param {string} path
 * @param {object} body
 */
export async function placeOrder(path, body) {
  if (!session.token) {
    getInput(getElement('log-in'), 'username').focus();
    throw new Error(t.logInFirst);
  }
  await callShop('POST', path, { body });
  showToast(t.ordered);
  await refreshOrders();
}
