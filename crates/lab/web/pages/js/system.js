// System view: summary metrics, topology diagram, charts, and the load and price forms.

import { createChart } from './chart.js';
import { initDiagram } from './diagram.js';
import { createDefinitions, createElement, getElement, getInput, onActivate } from './dom.js';
import { callConsole, sumMetric } from './console-api.js';
import { formatCount, formatMillis, t } from './i18n.js';

/**
 * @typedef {import('./console-api.js').Setup} Setup
 * @typedef {import('./console-api.js').State} State
 * @typedef {import('./chart.js').Series} Series
 */

const TIERS = /** @type {const} */ (['local', 'redis', 'mysql', 'bloom', 'stale']);

/** @param {State} state */
function renderSummary({ samples, sale, audit }) {
  const sample = samples.at(-1);
  const reads = TIERS.reduce((sum, tier) => sum + (sumMetric(sample, tier) ?? 0), 0);
  const hitRatio = 1 - (sumMetric(sample, 'mysql') ?? 0) / reads;
  /** @type {[string, string]} */
  const auditResult = audit?.length ? [t.unbalanced, 'error'] : [t.balanced, 'success'];
  getElement('summary').replaceChildren(
    ...createDefinitions([
      [t.requests, formatCount(sumMetric(sample, 'requests'))],
      [t.ordersRate, formatCount(sumMetric(sample, 'orders'))],
      [t.hitRatio, reads ? `${(hitRatio * 100).toFixed(1)}%` : '–'],
      [t.p99, formatMillis(sample?.p99_ms)],
      [t.saleStock, `${formatCount(sample?.remaining)} / ${formatCount(sale?.stock)}`],
      audit ? [t.audit, ...auditResult] : [t.audit, '–'],
    ]),
  );
  getElement('summary').title = audit?.join('\n') ?? '';
}

/** @param {State} state */
function renderCharts({ samples }) {
  /** @type {(label: string, color: string, name: import('./console-api.js').Rate) => Series} */
  const createRateSeries = (label, color, name) => [label, color, (sample) => sumMetric(sample, name)];
  const reads = TIERS.map((tier) => createRateSeries(t.tiers[tier], tier, tier));
  const mysql = [
    createRateSeries(t.series.orders, 'success', 'orders'),
    createRateSeries(t.series.queries, 'mysql', 'queries'),
    createRateSeries(t.series.commits, 'bloom', 'commits'),
  ];
  /** @type {Series[]} */
  const latency = [
    ['p50', 'neutral', (sample) => sample.p50_ms],
    ['p99', 'warning', (sample) => sample.p99_ms],
  ];
  getElement('charts').replaceChildren(
    createChart(t.readsChart, reads, samples),
    createChart(t.mysqlChart, mysql, samples),
    createChart(t.latencyChart, latency, samples),
    createChart(t.stockChart, [[t.series.stock, 'mysql', (sample) => sample.remaining]], samples),
  );
}

/**
 * @param {Setup} setup
 * @param {() => Promise<void>} refresh
 * @returns {(state: State) => void}
 */
function initLoadForm({ limits }, refresh) {
  const form = getElement('load-form');
  let strategy = '';
  for (const [name, note] of Object.entries(t.strategies)) {
    const radio = createElement('input', { type: 'radio', name: 'strategy', value: name });
    getElement('strategies').append(createElement('label', {}, radio, name));
    radio.addEventListener('change', () => {
      strategy = name;
      getElement('strategy-note').textContent = note;
    });
  }
  getInput(form, 'strategy').click();
  for (const [name, { start, end }] of Object.entries(limits)) {
    Object.assign(getInput(form, name), { min: start, max: end });
  }

  onActivate(form, () => {
    const parameters = Object.keys(limits).map((name) => [name, getInput(form, name).valueAsNumber]);
    return callConsole('POST', '/load-test', { strategy, ...Object.fromEntries(parameters) }).then(refresh);
  });
  onActivate(getElement('load-stop'), () => callConsole('DELETE', '/load-test').then(refresh));

  return ({ sale, load_test: { running, tally } }) => {
    for (const input of form.querySelectorAll('input')) {
      // The load may have been started from another tab.
      if (running && input.value === sale?.strategy) input.click();
      input.disabled = running;
    }
    getElement('load-start').hidden = running;
    getElement('load-stop').hidden = !running;
    getElement('load-counters').textContent = tally
      ? t.loadCounters({
          reads: formatCount(tally.reads),
          bought: formatCount(tally.bought),
          refused: formatCount(tally.refused),
          failed: formatCount(tally.failed),
        })
      : t.loadNote;
  };
}

/** @param {Setup} setup */
function initPriceForm({ instances }) {
  const form = getElement('price');
  onActivate(form, async () => {
    /** @type {{ seen_after_ms: (number | null)[] }} */
    const { seen_after_ms } = await callConsole('POST', '/price', {
      product_id: getInput(form, 'product_id').valueAsNumber,
      price_cents: getInput(form, 'price_cents').valueAsNumber,
    });
    const messages = seen_after_ms.map((ms, index) => {
      const name = t.instance(instances[index].name);
      return createElement(
        'div',
        {},
        ms === null ? t.priceNotSeen(name) : t.priceSeen(name, formatMillis(ms)),
      );
    });
    getElement('price-result').replaceChildren(...messages);
  });
}

/**
 * @param {Setup} setup
 * @param {() => Promise<void>} refresh
 * @returns {(state: State) => void}
 */
export function initSystemView(setup, refresh) {
  const renderers = [renderSummary, initDiagram(setup, refresh), initLoadForm(setup, refresh), renderCharts];
  initPriceForm(setup);
  return (state) => renderers.forEach((render) => render(state));
}
