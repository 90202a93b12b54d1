// Shop view: a storefront on the public API of the shop.

import { initAccount } from './account.js';
import { initCart } from './cart.js';
import { initCatalogue } from './catalogue.js';
import { refreshOrders } from './orders.js';
import { initSale } from './sale.js';

/**
 * @param {import('../console-api.js').Setup} setup
 * @returns {(state: import('../console-api.js').State) => void}
 */
export function initShopView(setup) {
  const updateSale = initSale();
  const catalogue = initCatalogue();
  initAccount(setup.buyer);
  initCart(catalogue.reloadProducts);
  addEventListener('session', refreshOrders);
  dispatchEvent(new Event('session'));

  let isLoaded = false;
  return ({ sale }) => {
    updateSale(sale);
    if (isLoaded) return;
    isLoaded = true;
    // On failure, retry at the next poll.
    catalogue.loadCurrentPage().catch(() => (isLoaded = false));
  };
}
