// The banner of the newest sale, with its countdown and remaining stock.

import { getElement, onActivate } from '../dom.js';
import { formatCount, formatCountdown, formatMoney, t } from '../i18n.js';
import { callShop, findProduct } from './api.js';
import { placeOrder } from './orders.js';

/** @typedef {import('../console-api.js').Sale} Sale */

/** Well below 1 s, so that the countdown never skips a second. */
const COUNTDOWN_INTERVAL_MS = 200;

/** @param {Sale} sale */
function renderCountdown(sale) {
  const [opens, ends] = [sale.starts_at, sale.ends_at].map((time) => Date.parse(time) - Date.now());
  getElement('sale-phase').textContent = opens > 0 ? t.opensIn : ends > 0 ? t.endsIn : t.ended;
  getElement('sale-clock').textContent = formatCountdown(opens > 0 ? opens : ends);
  getElement('sale-buy').toggleAttribute('disabled', opens > 0 || ends <= 0);
}

/** @param {Sale} sale */
async function refreshSale(sale) {
  const [product, latestSale] = await Promise.all([
    findProduct(sale.product_id),
    callShop('GET', `/sales/${sale.id}`, { quiet: true }).catch(() => null),
  ]);
  getElement('sale-label').textContent = t.saleLabel(sale.strategy, sale.per_user_limit);
  getElement('sale-name').textContent = product?.name ?? `#${sale.product_id}`;
  getElement('sale-price').textContent = formatMoney(sale.price_cents);
  getElement('sale-was').textContent = product ? formatMoney(product.price_cents) : '';
  getElement('sale-left').textContent = t.left(formatCount(latestSale?.remaining), formatCount(sale.stock));
  Object.assign(getElement('sale-bar'), { max: sale.stock, value: latestSale?.remaining ?? 0 });
}

/** @returns {(sale: Sale | null) => Promise<void>} */
export function initSale() {
  /** @type {Sale | null} */
  let current = null;
  let isLoading = false;
  setInterval(() => current && renderCountdown(current), COUNTDOWN_INTERVAL_MS);
  onActivate(
    getElement('sale-buy'),
    () => current && placeOrder(`/sales/${current.id}/purchases`, { quantity: 1 }),
  );

  return async (sale) => {
    current = sale;
    getElement('sale').hidden = !sale;
    if (!sale || isLoading) return;
    isLoading = true;
    await refreshSale(sale).finally(() => (isLoading = false));
  };
}
