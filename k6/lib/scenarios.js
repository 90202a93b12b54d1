// Open-model scenarios (arrival rates). A closed model sends less load to a slow server and so
// under-reports latency (coordinated omission).

import { getPositiveInteger } from './settings.js';

/** @typedef {import('k6/options').Options} Options */

/** @param {number} rate */
function getVirtualUserCount(rate) {
  // Sized for iterations of 0.5 s. When all VUs are busy, k6 reports dropped_iterations.
  return getPositiveInteger('VUS', Math.min(Math.max(Math.ceil(rate / 2), 20), 200));
}

/**
 * @param {number} rate iterations per second
 * @param {number} durationSeconds
 * @param {string} [exec] name of the exported function to run per iteration
 * @returns {import('k6/options').Scenario}
 */
export function createConstantRateScenario(rate, durationSeconds, exec = 'default') {
  return {
    executor: 'constant-arrival-rate',
    exec,
    rate: Math.ceil(rate),
    duration: `${durationSeconds}s`,
    preAllocatedVUs: getVirtualUserCount(rate),
  };
}

/**
 * Ramps the arrival rate through `profile` in stages of equal duration.
 * @param {number} peakRate iterations per second
 * @param {number[]} profile fractions of `peakRate`
 * @param {number} durationSeconds
 * @param {string} exec
 * @returns {import('k6/options').Scenario}
 */
export function createRampingRateScenario(peakRate, profile, durationSeconds, exec) {
  const [startRate, ...targets] = profile.map((fraction) => Math.ceil(peakRate * fraction));
  const duration = `${Math.ceil((durationSeconds * 1000) / targets.length)}ms`;
  return {
    executor: 'ramping-arrival-rate',
    exec,
    startRate,
    stages: targets.map((target) => ({ target, duration })),
    preAllocatedVUs: getVirtualUserCount(peakRate),
  };
}

/**
 * A failed check does not fail a k6 run; only a threshold does.
 * @param {Options['scenarios']} scenarios
 * @param {Options['thresholds']} [thresholds] added to the common thresholds
 * @returns {Options}
 */
export function buildOptions(scenarios, thresholds = {}) {
  return {
    scenarios,
    thresholds: {
      unexpected_responses: ['count==0'],
      served_stale: ['count==0'],
      checks: ['rate==1'],
      http_req_duration: [`p(95)<${getPositiveInteger('P95_MS', 500)}`],
      ...thresholds,
    },
    summaryTrendStats: ['med', 'p(95)', 'p(99)', 'max'],
  };
}
