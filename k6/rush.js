// Flash sale: far more buyers than stock, each sending two concurrent requests. Asserts no overselling.

import exec from 'k6/execution';
import { checkAudit, createBuyerTokens, logInAsAdmin } from './lib/admin.js';
import { fetchJson } from './lib/api.js';
import { buildOptions, createConstantRateScenario } from './lib/scenarios.js';
import {
  checkSoldOut,
  createSale,
  initOversellCounter,
  purchaseConcurrently,
  saleThresholds,
} from './lib/sale.js';
import { getDurationSeconds, getPositiveInteger, getSetting } from './lib/settings.js';
import { createSummaryHandler } from './lib/summary.js';

const rate = getPositiveInteger('RATE', 250);
const duration = getDurationSeconds(10);

export const options = buildOptions(
  { buyers: createConstantRateScenario(rate, duration) },
  { ...saleThresholds, sale_units_sold: ['count>0'] },
);

/** @returns {import('./lib/sale.js').Sale | undefined} the sale SALE_ID, unless it is sold out or has ended */
function findConfiguredSale() {
  if (!getSetting('SALE_ID') || getSetting('STRATEGY') || getSetting('STOCK')) return undefined;
  const sale = fetchJson('GET', `/sales/${getPositiveInteger('SALE_ID', 1)}`);
  if (sale.remaining > 0 && Date.parse(sale.ends_at) > Date.now()) return sale;
  console.info(`Sale ${sale.id} is sold out or has ended; creating a new sale.`);
  return undefined;
}

export function setup() {
  const admin = logInAsAdmin();
  const buyerTokens = createBuyerTokens(admin, rate * duration);
  const sale = findConfiguredSale() ?? createSale(admin, getPositiveInteger('STOCK', 100), duration);
  initOversellCounter(sale);
  return { admin, buyerTokens, sale };
}

/** @param {ReturnType<typeof setup>} data */
export default function ({ buyerTokens, sale }) {
  purchaseConcurrently(sale, buyerTokens[exec.scenario.iterationInTest % buyerTokens.length]);
}

/** @param {ReturnType<typeof setup>} data */
export function teardown({ admin, buyerTokens, sale }) {
  // With fewer buyers, iterations dropped by an overloaded k6 could leave stock unsold.
  if (buyerTokens.length >= 2 * sale.remaining) checkSoldOut(sale);
  checkAudit(admin);
}

export const handleSummary = createSummaryHandler('rush');
