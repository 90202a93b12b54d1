// Cache breakdown: all clients read one hot key, which is invalidated by an update once per second.
// Asserts that concurrent misses share one MySQL load, and that no read after an update is stale.

import { check } from 'k6';
import exec from 'k6/execution';
import http from 'k6/http';
import { Counter } from 'k6/metrics';
import { createProduct, deleteProduct, logInAsAdmin } from './lib/admin.js';
import { parseJson, sendRequest } from './lib/api.js';
import { buildOptions, createConstantRateScenario } from './lib/scenarios.js';
import { baseUrls, getDurationSeconds, getPositiveInteger } from './lib/settings.js';
import { createSummaryHandler } from './lib/summary.js';

/** 1 is ideal, but a slow load can outlast its lease. Without the rebuild lock, two instances load twice. */
const MAX_LOADS_PER_UPDATE = 1.5;

const updateCounter = new Counter('hot_key_changes');
const loadCounter = new Counter('hot_key_loads');
// Decremented per update, incremented per load; the final value must be <= 0.
const excessLoadCounter = new Counter('hot_key_extra_loads');

export const options = buildOptions(
  {
    readers: createConstantRateScenario(getPositiveInteger('RATE', 1000), getDurationSeconds(20)),
    writer: createConstantRateScenario(1, getDurationSeconds(20), 'updatePrice'),
  },
  { hot_key_changes: ['count>0'], hot_key_extra_loads: ['count<=0'] },
);

/**
 * Read from /metrics, because every request that joined one load has `X-Cache: mysql`.
 * @returns {number} product loads caused by reads, summed over all instances; NaN if a proxy blocks /metrics
 */
function getLoadCount() {
  const counts = baseUrls.map((url) => {
    const metrics = String(http.get(`${url}/metrics`).body);
    const [total, refreshed, warmed] = ['loads', 'refreshed', 'warmed'].map((name) =>
      Number(metrics.match(`flashmart_cache_${name}_total{entity="product"} (\\d+)`)?.[1]),
    );
    return total - refreshed - warmed;
  });
  return counts.reduce((sum, loadCount) => sum + loadCount);
}

export function setup() {
  const admin = logInAsAdmin();
  const product = createProduct(admin, 0);
  sendRequest('GET', `/products/${product}`);
  return { admin, product, initialLoadCount: getLoadCount() || 0 };
}

/** @param {ReturnType<typeof setup>} data */
export default function ({ product }) {
  sendRequest('GET', `/products/${product}`);
}

/** @param {ReturnType<typeof setup>} data */
export function updatePrice({ admin, product }) {
  const price_cents = 2000 + exec.scenario.iterationInTest;
  sendRequest('PATCH', `/products/${product}`, { token: admin, body: { price_cents } });
  updateCounter.add(1);
  excessLoadCounter.add(-MAX_LOADS_PER_UPDATE);
  for (const baseUrl of baseUrls) {
    const actual = parseJson(sendRequest('GET', `/products/${product}`, { baseUrl }));
    check(actual, { 'no instance returns a stale price': () => actual.price_cents >= price_cents });
  }
}

/** @param {ReturnType<typeof setup>} data */
export function teardown({ admin, product, initialLoadCount }) {
  const loadCount = getLoadCount() - initialLoadCount;
  if (Number.isNaN(loadCount)) {
    console.warn(
      'Loads were not counted: /metrics is unreachable. Set BASE_URL to the instances, not a proxy.',
    );
  } else {
    loadCounter.add(loadCount);
    excessLoadCounter.add(loadCount);
  }
  deleteProduct(admin, product);
}

export const handleSummary = createSummaryHandler('breakdown');
