// Browsing, checkouts and a flash sale in one run. Shared by mixed.js and soak.js.

import { checkAudit, createBuyerTokens, deleteProduct, logInAsAdmin } from './admin.js';
import { pickRandom } from './api.js';
import { browseProducts, listProductIds } from './browsing.js';
import { checkoutThresholds, checkOut, createCheckoutProducts } from './checkout.js';
import { createSale, initOversellCounter, purchaseConcurrently, saleThresholds } from './sale.js';

/** @typedef {ReturnType<typeof setUpWorkload>} SetupData */

export const workloadThresholds = { ...checkoutThresholds, ...saleThresholds, sale_units_sold: ['count>0'] };

/**
 * @param {number} durationSeconds
 * @param {number} buyerCount
 * @param {number} saleStock
 */
export function setUpWorkload(durationSeconds, buyerCount, saleStock) {
  const admin = logInAsAdmin();
  const productIds = listProductIds();
  const sale = createSale(admin, saleStock, durationSeconds);
  initOversellCounter(sale);
  return {
    admin,
    productIds,
    sale,
    checkoutProductIds: createCheckoutProducts(admin, 1_000_000),
    buyerTokens: createBuyerTokens(admin, buyerCount),
  };
}

/** @param {SetupData} data */
export function runBrowsing(data) {
  browseProducts(data.productIds);
}

/** @param {SetupData} data */
export function runCheckout(data) {
  checkOut(data.checkoutProductIds, pickRandom(data.buyerTokens));
}

/** @param {SetupData} data */
export function runPurchase(data) {
  purchaseConcurrently(data.sale, pickRandom(data.buyerTokens));
}

/** @param {SetupData} data */
export function teardown({ admin, checkoutProductIds }) {
  for (const id of checkoutProductIds) deleteProduct(admin, id);
  checkAudit(admin);
}
