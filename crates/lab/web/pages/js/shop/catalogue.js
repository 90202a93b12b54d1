// Product grid. Each card is fetched separately, to display its instance and cache tier.

import { createButton, createElement, getElement, getInput, onActivate, showToast } from '../dom.js';
import { parseResponse } from '../console-api.js';
import { formatCount, formatMoney, t } from '../i18n.js';
import { callShop, createSourceBadge, sendShopRequest } from './api.js';
import { addToCart } from './cart.js';

const PAGE_SIZE = 12;

/** @param {number} id */
async function createProductCard(id) {
  const response = await sendShopRequest('GET', `/products/${id}`);
  const header = createElement(
    'header',
    {},
    createElement('span', { class: 'note' }, `#${id}`),
    createSourceBadge(response),
  );
  /** @type {import('./api.js').Product | Error} */
  const product = await parseResponse(response).catch((error) => error);
  if (product instanceof Error)
    return createElement('li', { class: 'card' }, header, createElement('p', {}, product.message));

  const stock = await callShop('GET', `/products/${id}/stock`, { quiet: true }).catch(() => null);
  const priceAndStock = createElement(
    'p',
    {},
    createElement('strong', {}, formatMoney(product.price_cents)),
    createElement('span', { class: 'note' }, t.inStock(formatCount(stock?.available))),
  );
  const add = createButton(t.add, () => {
    addToCart(product, 1);
    showToast(t.added);
  });
  return createElement(
    'li',
    { class: 'card' },
    header,
    createElement('h3', {}, product.name),
    createElement('p', { class: 'note' }, product.description),
    createElement('footer', {}, priceAndStock, add),
  );
}

/** @returns {{ loadCurrentPage: () => Promise<void>, reloadProducts: () => Promise<void> }} */
export function initCatalogue() {
  /** @type {number[]} */
  let ids = [];
  /** The `after` cursors of all pages up to the current one, and the next page's cursor, if any. */
  let [cursors, next] = [[0], /** @type {number | null} */ (null)];

  async function reloadProducts() {
    getElement('products').replaceChildren(...(await Promise.all(ids.map(createProductCard))));
  }

  /** @param {number[]} newCursors */
  async function loadPage(newCursors) {
    /** @type {{ items: { id: number }[], next: number | null }} */
    const page = await callShop('GET', `/products?after=${newCursors.at(-1)}&limit=${PAGE_SIZE}`);
    [cursors, next, ids] = [newCursors, page.next, page.items.map(({ id }) => id)];
    getElement('next').toggleAttribute('disabled', next === null);
    getElement('previous').toggleAttribute('disabled', cursors.length === 1);
    await reloadProducts();
  }

  onActivate(getElement('previous'), () => loadPage(cursors.slice(0, -1)));
  onActivate(getElement('next'), () => next && loadPage([...cursors, next]));
  onActivate(getElement('reload'), reloadProducts);
  onActivate(getElement('product-search'), () => {
    const id = getInput(getElement('product-search'), 'id').valueAsNumber;
    ids = [id, ...ids.filter((other) => other !== id)].slice(0, PAGE_SIZE);
    return reloadProducts();
  });
  return { loadCurrentPage: () => loadPage(cursors), reloadProducts };
}
