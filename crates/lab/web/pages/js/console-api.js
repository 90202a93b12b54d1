// Client and response types of the console's API.

import { t } from './i18n.js';

/**
 * @typedef {object} Setup constant for the lifetime of the demo
 * @property {{ name: string, url: string }[]} instances
 * @property {keyof typeof t.topologies} redis
 * @property {{ username: string, password: string }} buyer
 * @property {Record<'rate' | 'stock' | 'seconds', { start: number, end: number }>} limits
 * @property {Experiment[]} experiments
 *
 * @typedef {{ name: string, title: Record<'en' | 'zh', string>, about: Record<'en' | 'zh', string> }} Experiment
 *
 * @typedef {object} State
 * @property {Sample[]} samples one per second, oldest first
 * @property {Record<Target, ServerStatus>} conditions
 * @property {Sale | null} sale
 * @property {{ running: boolean, tally: Record<'reads' | 'bought' | 'refused' | 'failed', number> | null }} load_test
 * @property {string[] | null} audit the discrepancies, or null if the audit query failed
 * @property {Record<string, { outcome: keyof typeof t.outcomes, log: string }>} experiments
 *
 * @typedef {'a' | 'b' | 'redis' | 'mysql'} Target
 * @typedef {'running' | 'killed' | 'hung' | 'restoring'} ServerStatus
 *
 * @typedef {object} Sample
 * @property {(InstanceMetrics | null)[]} instances null if the scrape failed
 * @property {number | null} remaining
 * @property {number | null} p50_ms
 * @property {number | null} p99_ms
 *
 * @typedef {Record<Rate | Gauge, number>} InstanceMetrics
 * @typedef {keyof typeof t.tiers | 'requests' | 'errors' | 'queries' | 'orders' | 'commits' | 'locks_taken' | 'gate_calls'} Rate
 * @typedef {'locks_held' | 'feed_lag' | 'feed_current' | 'redis_breaker' | 'mysql_breaker'} Gauge
 *
 * @typedef {object} Sale
 * @property {number} id
 * @property {number} product_id
 * @property {number} price_cents
 * @property {number} stock
 * @property {number} per_user_limit
 * @property {string} strategy
 * @property {string} starts_at
 * @property {string} ends_at
 */

/**
 * @param {string} method
 * @param {string} path under /api
 * @param {object} [body]
 * @param {Record<string, string>} [headers]
 */
export function sendRequest(method, path, body, headers) {
  return fetch(`/api${path}`, {
    method,
    // CSRF protection: the server requires this header, which a cross-origin page cannot send.
    headers: { 'X-Flashmart-Console': '1', 'Content-Type': 'application/json', ...headers },
    body: JSON.stringify(body),
  });
}

/**
 * @param {Response} response
 * @returns {Promise<any>} the JSON body; throws a localized error for a non-2xx status
 */
export async function parseResponse(response) {
  const body = await response.json().catch(() => null);
  if (response.ok) return body;
  const translated = new Map(Object.entries(t.problems)).get(body?.code);
  throw new Error(translated ?? body?.detail ?? response.statusText);
}

/**
 * @param {string} method
 * @param {string} path under /api
 * @param {object} [body]
 */
export const callConsole = async (method, path, body) => parseResponse(await sendRequest(method, path, body));

/**
 * @param {Sample | undefined} sample
 * @param {keyof InstanceMetrics} name
 * @returns {number | null} the sum over the instances that responded; null if none did
 */
export function sumMetric(sample, name) {
  const scrapes = sample?.instances.filter((metrics) => metrics !== null) ?? [];
  return scrapes.length > 0 ? scrapes.reduce((sum, metrics) => sum + metrics[name], 0) : null;
}
