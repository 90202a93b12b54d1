// Setup and teardown through the admin API.

import { check } from 'k6';
import http from 'k6/http';
import { fetchJson } from './api.js';
import { baseUrls, getSetting } from './settings.js';

/** k6 copies the setup data to every virtual user. Above this count, tokens are reused. */
const MAX_BUYERS = 5000;

export function requireReady() {
  for (const baseUrl of baseUrls) {
    const { status, error } = http.get(`${baseUrl}/health/ready`);
    if (status !== 200) {
      throw new Error(`${baseUrl} is not ready (${status || error}). Check that the server is running.`);
    }
  }
}

/** @returns {string} the admin's token */
export function logInAsAdmin() {
  requireReady();
  const [token, username, password] = ['TOKEN', 'USERNAME', 'PASSWORD'].map((name) =>
    getSetting(`ADMIN_${name}`),
  );
  if (token) return token;
  if (!username || !password) {
    throw new Error(
      'This test requires admin credentials: pass -e ADMIN_TOKEN=..., or ADMIN_USERNAME and ADMIN_PASSWORD.',
    );
  }
  return fetchJson('POST', '/tokens', { body: { username, password }, expected: [201] }).token;
}

/**
 * Uses the load-test endpoint, because sign-up is rate-limited and hashes a password.
 * @param {string} token
 * @param {number} count
 * @returns {string[]} one token per buyer
 */
export function createBuyerTokens(token, count) {
  const body = { count: Math.min(count, MAX_BUYERS) };
  return fetchJson('POST', '/admin/load-test-tokens', { token, body, expected: [201] }).tokens;
}

/**
 * @param {string} token
 * @param {number} stock
 * @returns {number} the product id
 */
export function createProduct(token, stock) {
  const body = { name: `Load test ${new Date().toISOString()}`, price_cents: 1000, stock };
  return fetchJson('POST', '/products', { token, body, expected: [201] }).id;
}

/**
 * @param {string} token
 * @param {number} id
 */
export function deleteProduct(token, id) {
  fetchJson('DELETE', `/products/${id}`, { token, expected: [204] });
}

/** @param {string} token */
export function checkAudit(token) {
  const { balanced, differences } = fetchJson('GET', '/admin/audit', { token });
  if (!check(balanced, { 'the audit balances': (value) => value === true })) {
    console.error(`Inventory reconciliation failed: ${JSON.stringify(differences)}`);
  }
}
