// Soak test: constant mixed load for a long duration. Monitor the server's memory for leaks.

import { workloadThresholds, setUpWorkload } from './lib/mixed-workload.js';
import { buildOptions, createConstantRateScenario } from './lib/scenarios.js';
import { getDurationSeconds, getPositiveInteger } from './lib/settings.js';
import { createSummaryHandler } from './lib/summary.js';

export { runBrowsing, runCheckout, runPurchase, teardown } from './lib/mixed-workload.js';

const rate = getPositiveInteger('RATE', 200);
const duration = getDurationSeconds(1800);

export const options = buildOptions(
  {
    browsing: createConstantRateScenario(rate, duration, 'runBrowsing'),
    checkout: createConstantRateScenario(rate / 10, duration, 'runCheckout'),
    sale: createConstantRateScenario(rate / 10, duration, 'runPurchase'),
  },
  workloadThresholds,
);

export function setup() {
  return setUpWorkload(duration, rate * 10, getPositiveInteger('STOCK', 1000));
}

export const handleSummary = createSummaryHandler('soak');
