// Language selection, translation and locale-aware number formatting.

import en from './messages.en.js';
import zh from './messages.zh-CN.js';

const requestedLanguage = new URLSearchParams(location.search).get('lang') ?? navigator.language;

export const language = requestedLanguage.toLowerCase().startsWith('zh') ? 'zh' : 'en';
export const t = { en, zh }[language];

/** Translates the elements of index.html that have a data-t or data-t-label attribute. */
export function translatePage() {
  const messages = new Map(Object.entries(t));
  document.documentElement.lang = t.locale;
  document.title = `Flashmart ${t.console}`;
  for (const element of document.querySelectorAll('[data-t]')) {
    element.textContent = String(messages.get(element.getAttribute('data-t') ?? ''));
  }
  for (const input of document.querySelectorAll('input')) {
    if (input.dataset.tLabel)
      input.placeholder = input.ariaLabel = String(messages.get(input.dataset.tLabel));
  }
}

/** @typedef {number | null | undefined} OptionalNumber nullish if the metric is unavailable */

/** @param {OptionalNumber} value */
export const formatCount = (value) => (value == null ? '–' : Math.round(value).toLocaleString(t.locale));

/** @param {OptionalNumber} value */
export const formatMillis = (value) =>
  value == null ? '–' : `${value < 10 ? value.toFixed(1) : formatCount(value)} ms`;

/** @param {number} cents */
export const formatMoney = (cents) =>
  `¥${(cents / 100).toLocaleString(t.locale, { minimumFractionDigits: 2 })}`;

/** @param {number} ms */
export function formatCountdown(ms) {
  const seconds = Math.max(0, Math.ceil(ms / 1000));
  const parts = [seconds / 3600, (seconds / 60) % 60, seconds % 60];
  return parts.map((part) => String(Math.floor(part)).padStart(2, '0')).join(':');
}
