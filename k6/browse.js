// Read-only traffic. The summary reports the reads per cache tier.

import { requireReady } from './lib/admin.js';
import { browseProducts, listProductIds } from './lib/browsing.js';
import { buildOptions, createConstantRateScenario } from './lib/scenarios.js';
import { getDurationSeconds, getPositiveInteger } from './lib/settings.js';
import { createSummaryHandler } from './lib/summary.js';

export const options = buildOptions({
  browsing: createConstantRateScenario(getPositiveInteger('RATE', 500), getDurationSeconds(30)),
});

export function setup() {
  requireReady();
  return listProductIds();
}

export default browseProducts;

export const handleSummary = createSummaryHandler('browse');
