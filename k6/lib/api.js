// HTTP client for /api/v1. Validates the status of every response and records its cache tier.

import http from 'k6/http';
import { Counter, Rate } from 'k6/metrics';
import { baseUrls } from './settings.js';

/**
 * @typedef {import('k6/http').RefinedResponse<'text'>} Response
 * @typedef {object} RequestOptions
 * @property {(number | string)[]} [expected] statuses and error codes such as 'sold_out'; default [200]
 * @property {string} [token]
 * @property {object} [body]
 * @property {Record<string, string>} [headers]
 * @property {string} [baseUrl] default: a random instance
 */

/** Limits the error output, so that the summary stays visible. */
const MAX_LOGGED_ERRORS_PER_VU = 2;
export const CACHE_TIERS = ['local', 'redis', 'bloom', 'mysql', 'stale'];

const unexpectedResponses = new Counter('unexpected_responses');
const mysqlReadRate = new Rate('reached_mysql');
const readsByTier = new Map(CACHE_TIERS.map((tier) => [tier, new Counter(`served_${tier}`)]));
let errorCount = 0;

/**
 * @template T
 * @param {T[]} items
 */
export function pickRandom(items) {
  return items[Math.floor(Math.random() * items.length)];
}

/**
 * @param {Response} response
 * @returns {any} the JSON body, or an empty object if the body is not JSON
 */
export function parseJson(response) {
  try {
    return response.json() ?? {};
  } catch {
    return {};
  }
}

/**
 * @param {string} method
 * @param {string} path relative to /api/v1
 * @param {RequestOptions} options
 */
function buildRequest(method, path, { token, body, headers, baseUrl = pickRandom(baseUrls) }) {
  return {
    method,
    url: `${baseUrl}/api/v1${path}`,
    body: body ? JSON.stringify(body) : null,
    params: {
      headers: {
        ...(token && { Authorization: `Bearer ${token}` }),
        ...(body && { 'Content-Type': 'application/json' }),
        ...headers,
      },
      // Tag by route template: one time series per route, not per id.
      tags: { name: `${method} ${path.replace(/\?.*/, '').replace(/\/\w*\d[\w-]*/g, '/{id}')}` },
    },
  };
}

/**
 * @param {Response} response
 * @param {RequestOptions} options
 * @returns {string | undefined} an error message if neither the status nor the error code is in `expected`
 */
function validateResponse(response, { expected = [200] }) {
  const tier = response.headers['X-Cache'];
  if (tier) {
    readsByTier.get(tier)?.add(1);
    mysqlReadRate.add(tier === 'mysql');
  }
  if (expected.includes(response.status) || expected.includes(parseJson(response).code)) return undefined;
  unexpectedResponses.add(1);
  const actual = response.status ? `${response.status} ${response.body}` : response.error;
  return `${response.request.method} ${response.url}: expected ${expected.join(' or ')}, got ${actual}`;
}

/**
 * Sends one request per element of `requests`, concurrently.
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions[]} requests
 * @returns {Response[]}
 */
export function sendBatch(method, path, requests) {
  const batch = requests.map((options) => buildRequest(method, path, options));
  const responses = /** @type {Response[]} */ (http.batch(batch));
  responses.forEach((response, index) => {
    const error = validateResponse(response, requests[index]);
    if (error && errorCount++ < MAX_LOGGED_ERRORS_PER_VU) console.error(error);
  });
  return responses;
}

/**
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 */
export function sendRequest(method, path, options = {}) {
  return sendBatch(method, path, [options])[0];
}

/**
 * For setup and teardown: an unexpected response throws, which aborts the run.
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 * @returns {any} the JSON body
 */
export function fetchJson(method, path, options = {}) {
  const response = /** @type {Response} */ (http.batch([buildRequest(method, path, options)])[0]);
  const error = validateResponse(response, options);
  if (error) throw new Error(error);
  return parseJson(response);
}
