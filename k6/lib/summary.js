// End-of-test summary: a short report on stdout, and all metrics in a JSON file.

import { CACHE_TIERS } from './api.js';
import { getSetting } from './settings.js';

/**
 * @typedef {object} Results
 * @property {Record<string, {values: Record<string, number>, thresholds?: Record<string, {ok: boolean}>}>} metrics
 * @property {{checks: {name: string, passes: number, fails: number}[], groups: Results['root_group'][]}} root_group
 */

const COUNTER_LABELS = {
  iterations: 'iterations',
  dropped_iterations: 'dropped iterations (raise VUS)',
  http_reqs: 'requests',
  sale_units_sold: 'sale: units sold',
  sale_rejections: 'sale: rejections',
  checkout_orders: 'checkout: orders',
  checkout_rejections: 'checkout: rejections',
  hot_key_changes: 'hot key: updates',
  hot_key_loads: 'hot key: loads',
  ...Object.fromEntries(CACHE_TIERS.map((tier) => [`served_${tier}`, `X-Cache: ${tier}`])),
};

/**
 * @param {string} label
 * @param {string | number} value
 */
function formatRow(label, value) {
  return `  ${label.padEnd(32)}${value}`;
}

/** @param {Results['metrics']} metrics */
function formatMetrics(metrics) {
  const counts = Object.entries(COUNTER_LABELS).filter(([name]) => metrics[name]?.values.count);
  const latency = Object.entries(metrics.http_req_duration.values)
    .sort(([, a], [, b]) => a - b)
    .map(([statistic, ms]) => `${statistic} ${ms.toFixed(1)}`);
  return [
    ...counts.map(([name, label]) => formatRow(label, metrics[name].values.count)),
    formatRow('latency, ms', latency.join('   ')),
  ];
}

/**
 * @param {Results['root_group']} group
 * @returns {{ok: boolean, label: string}[]}
 */
function collectChecks({ checks, groups }) {
  const groupResults = checks.map(({ name, passes, fails }) => ({
    ok: fails === 0,
    label: `${name} (${passes} of ${passes + fails})`,
  }));
  return [...groupResults, ...groups.flatMap(collectChecks)];
}

/** @param {Results['metrics']} metrics */
function collectThresholds(metrics) {
  return Object.keys(metrics)
    .sort()
    .flatMap((name) =>
      Object.entries(metrics[name].thresholds ?? {}).map(([rule, { ok }]) => ({
        ok,
        label: `${name}: ${rule}`,
      })),
    );
}

/** @param {string} name of the test */
export function createSummaryHandler(name) {
  return (/** @type {Results} */ { metrics, root_group }) => {
    // setup() failed and k6 prints the error. Unevaluated thresholds would all be reported as ok.
    if (!metrics.iterations?.values.count) return { stdout: '' };
    const file = getSetting('SUMMARY') ?? `${name}.summary.json`;
    const results = [...collectChecks(root_group), ...collectThresholds(metrics)];
    const lines = [
      `\n${name}\n`,
      ...formatMetrics(metrics),
      '',
      ...results.map(({ ok, label }) => `  ${ok ? 'ok    ' : 'FAILED'}  ${label}`),
      `\nAll metrics: ${file}\n\n`,
    ];
    // Omit `setup_data`: it contains tokens.
    return { stdout: lines.join('\n'), [file]: JSON.stringify({ metrics, root_group }, null, 2) };
  };
}
