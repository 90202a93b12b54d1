// Checkouts of five low-stock products until they sell out. Carts list the products in random order,
// which deadlocks a server that does not sort its locks.

import { checkAudit, createBuyerTokens, deleteProduct, logInAsAdmin } from './lib/admin.js';
import { pickRandom } from './lib/api.js';
import { checkoutThresholds, checkOut, createCheckoutProducts } from './lib/checkout.js';
import { buildOptions, createConstantRateScenario } from './lib/scenarios.js';
import { getDurationSeconds, getPositiveInteger } from './lib/settings.js';
import { createSummaryHandler } from './lib/summary.js';

const rate = getPositiveInteger('RATE', 100);
const duration = getDurationSeconds(20);

export const options = buildOptions(
  { checkout: createConstantRateScenario(rate, duration) },
  checkoutThresholds,
);

export function setup() {
  const admin = logInAsAdmin();
  // By default the products sell out after about two thirds of the duration.
  const stock = getPositiveInteger('STOCK', Math.ceil(rate * duration * 0.4));
  return {
    admin,
    buyerTokens: createBuyerTokens(admin, rate * 10),
    products: createCheckoutProducts(admin, stock),
  };
}

/** @param {ReturnType<typeof setup>} data */
export default function ({ buyerTokens, products }) {
  checkOut(products, pickRandom(buyerTokens));
}

/** @param {ReturnType<typeof setup>} data */
export function teardown({ admin, products }) {
  for (const id of products) deleteProduct(admin, id);
  checkAudit(admin);
}

export const handleSummary = createSummaryHandler('checkout');
