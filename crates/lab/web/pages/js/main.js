// Entry point: initializes the views, polls /api/state and renders the active view.

import { getElement } from './dom.js';
import { initExperimentsView } from './experiments.js';
import { renderStatusBadges } from './diagram.js';
import { callConsole } from './console-api.js';
import { initShopView } from './shop/view.js';
import { initSystemView } from './system.js';
import { language, translatePage } from './i18n.js';

const POLL_INTERVAL_MS = 1000;

translatePage();

/** @type {import('./console-api.js').Setup} */
const setup = await callConsole('GET', '/setup');
getElement('api-docs').setAttribute('href', `${setup.instances[0].url}/docs/`);

const views = new Map([
  ['system', initSystemView(setup, refresh)],
  ['shop', initShopView(setup)],
  ['experiments', initExperimentsView(setup, refresh)],
]);

function getActiveView() {
  const name = location.hash.slice(1);
  return views.has(name) ? name : 'system';
}

async function refresh() {
  /** @type {import('./console-api.js').State | undefined} */
  const state = await callConsole('GET', '/state').catch(() => undefined);
  getElement('offline').hidden = state !== undefined;
  if (!state) return;
  renderStatusBadges(state);
  views.get(getActiveView())?.(state);
}

function showActiveView() {
  const activeView = getActiveView();
  for (const name of views.keys()) {
    getElement(`${name}-view`).hidden = name !== activeView;
    document
      .querySelector(`nav [href="#${name}"]`)
      ?.setAttribute('aria-current', String(name === activeView));
  }
  getElement('language').setAttribute('href', `?lang=${language === 'en' ? 'zh' : 'en'}#${activeView}`);
  refresh();
}

async function pollState() {
  if (!document.hidden) await refresh();
  setTimeout(pollState, POLL_INTERVAL_MS);
}

addEventListener('hashchange', showActiveView);
showActiveView();
setTimeout(pollState, POLL_INTERVAL_MS);
