// A daily traffic profile compressed into two minutes: browsing and checkouts, with a flash sale at the peak.

import { workloadThresholds, setUpWorkload } from './lib/mixed-workload.js';
import { buildOptions, createConstantRateScenario, createRampingRateScenario } from './lib/scenarios.js';
import { getDurationSeconds, getPositiveInteger } from './lib/settings.js';
import { createSummaryHandler } from './lib/summary.js';

export { runBrowsing, runCheckout, runPurchase, teardown } from './lib/mixed-workload.js';

/** Arrival rate at four-hour intervals from midnight, as a fraction of `peakRate`. */
const DAILY_PROFILE = [0.1, 0.05, 0.4, 0.7, 0.5, 1, 0.2];
const peakRate = getPositiveInteger('RATE', 400);
const duration = getDurationSeconds(120);

export const options = buildOptions(
  {
    browsing: createRampingRateScenario(peakRate, DAILY_PROFILE, duration, 'runBrowsing'),
    checkout: createRampingRateScenario(peakRate / 10, DAILY_PROFILE, duration, 'runCheckout'),
    sale: {
      ...createConstantRateScenario(peakRate / 2, Math.ceil(duration / 12), 'runPurchase'),
      startTime: `${Math.floor(duration * 0.8)}s`,
    },
  },
  workloadThresholds,
);

export function setup() {
  return setUpWorkload(duration, peakRate * 5, getPositiveInteger('STOCK', 100));
}

export const handleSummary = createSummaryHandler('mixed');
