// Client-side cart. The server receives it only at checkout.

import { createButton, createElement, getElement, onActivate } from '../dom.js';
import { formatMoney, t } from '../i18n.js';
import { placeOrder } from './orders.js';

/** @typedef {import('./api.js').Product} Product */

/** @type {Map<number, { product: Product, quantity: number }>} */
const lines = new Map();

/**
 * @param {Product} product
 * @param {number} units negative to remove units
 */
export function addToCart(product, units) {
  const quantity = (lines.get(product.id)?.quantity ?? 0) + units;
  if (quantity > 0) lines.set(product.id, { product, quantity });
  else lines.delete(product.id);
  render();
}

function render() {
  const rows = [...lines.values()].map(({ product, quantity }) => {
    const decrementButton = Object.assign(
      createButton('−', () => addToCart(product, -1)),
      { ariaLabel: t.remove },
    );
    const incrementButton = Object.assign(
      createButton('+', () => addToCart(product, 1)),
      { ariaLabel: t.add },
    );
    return createElement(
      'li',
      {},
      createElement('span', {}, product.name),
      decrementButton,
      `${quantity}`,
      incrementButton,
    );
  });
  const total = [...lines.values()].reduce((sum, line) => sum + line.product.price_cents * line.quantity, 0);
  getElement('cart').replaceChildren(
    ...(rows.length > 0 ? rows : [createElement('li', { class: 'note' }, t.emptyCart)]),
  );
  getElement('check-out').textContent = `${t.checkOut} ${formatMoney(total)}`;
  getElement('check-out').hidden = rows.length === 0;
}

/** @param {() => unknown} afterCheckout */
export function initCart(afterCheckout) {
  onActivate(getElement('check-out'), async () => {
    const items = Array.from(lines, ([product_id, { quantity }]) => ({ product_id, quantity }));
    await placeOrder('/orders', { items });
    lines.clear();
    render();
    await afterCheckout();
  });
  render();
}
