// Cache penetration: every request has a new nonexistent product id, so null caching has no effect.
// Asserts that the Bloom filter rejects them before MySQL.

import { requireReady } from './lib/admin.js';
import { sendRequest } from './lib/api.js';
import { buildOptions, createConstantRateScenario } from './lib/scenarios.js';
import { getDurationSeconds, getPositiveInteger } from './lib/settings.js';
import { createSummaryHandler } from './lib/summary.js';

const MIN_NONEXISTENT_ID = 1_000_000_000;

export const options = buildOptions(
  { readers: createConstantRateScenario(getPositiveInteger('RATE', 500), getDurationSeconds(20)) },
  // A full Bloom filter has about 1% false positives; the rest is margin for sampling error.
  { reached_mysql: ['rate<0.02'], served_bloom: ['count>0'] },
);

export const setup = requireReady;

export default function () {
  const id = Math.floor(MIN_NONEXISTENT_ID * (1 + Math.random()));
  sendRequest('GET', `/products/${id}`, { expected: [404] });
}

export const handleSummary = createSummaryHandler('penetration');
