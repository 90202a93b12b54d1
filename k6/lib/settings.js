// Test settings: read from the environment, or from the env file of a running demo.

/** @returns {Record<string, string>} the variables that `flashmart-lab demo` wrote; empty if no demo is running */
function readEnvFile() {
  let content;
  try {
    content = open(__ENV.ENV_FILE || '../../.demo.env');
  } catch (error) {
    if (__ENV.ENV_FILE) throw error;
    return {};
  }
  const pairs = content.matchAll(/^\s*(\w+)\s*=(.*)/gm);
  return Object.fromEntries(Array.from(pairs, ([, name, value]) => [name, value.trim()]));
}

// An explicit BASE_URL disables the env file, so the demo's credentials are never sent to another server.
const fileSettings = __ENV.BASE_URL ? {} : readEnvFile();

/**
 * @param {string} name
 * @returns {string | undefined}
 */
export function getSetting(name) {
  return __ENV[name]?.trim() || fileSettings[name] || undefined;
}

/**
 * @param {string} name
 * @param {number} defaultValue
 */
export function getPositiveInteger(name, defaultValue) {
  const value = Number(getSetting(name) ?? defaultValue);
  if (!Number.isSafeInteger(value) || value < 1) {
    throw new Error(`${name} must be a positive integer, got "${getSetting(name)}"`);
  }
  return value;
}

/**
 * Parses DURATION, such as 90, 90s, 5m or 2h.
 * @param {number} defaultSeconds
 */
export function getDurationSeconds(defaultSeconds) {
  const duration = getSetting('DURATION') ?? String(defaultSeconds);
  const [, amount, unit] = /^([1-9]\d*)\s*([smh]?)$/.exec(duration.toLowerCase()) ?? [];
  if (!amount) throw new Error(`DURATION must have the format 90s, 5m or 2h, got "${duration}"`);
  return Number(amount) * ({ m: 60, h: 3600 }[unit] ?? 1);
}

/** The base URL of each instance. */
export const baseUrls = (getSetting('BASE_URL') ?? '')
  .split(',')
  .map((url) => url.trim().replace(/\/+$/, ''))
  .filter(Boolean)
  .map((url) => (url.includes('://') ? url : `http://${url}`));

if (baseUrls.length === 0) {
  throw new Error(
    'BASE_URL is not set. Start scripts/demo in another terminal, or pass -e BASE_URL=http://host:port ' +
      'with -e ADMIN_TOKEN=... (or ADMIN_USERNAME and ADMIN_PASSWORD).',
  );
}
