// Experiments view: starts an experiment, and displays its log and chart.

import { createBadge, createButton, createElement, getElement, onActivate } from './dom.js';
import { callConsole, sendRequest } from './console-api.js';
import { language, t } from './i18n.js';

const STATUS_COLORS = { running: 'warning', passed: 'success', failed: 'error', stopped: 'neutral' };

/**
 * @param {import('./console-api.js').Setup} setup
 * @param {() => Promise<void>} refresh
 * @returns {(state: import('./console-api.js').State) => void}
 */
export function initExperimentsView({ experiments }, refresh) {
  const image = /** @type {HTMLImageElement} */ (getElement('experiment-chart'));
  let selected = experiments[0];
  /** Experiment name and outcome of the displayed chart. */
  let displayedChartKey = '';

  const entries = experiments.map((experiment) => {
    const status = createElement('span');
    const selectButton = createButton(experiment.title[language], () => {
      selected = experiment;
      return refresh();
    });
    selectButton.dataset.name = experiment.name;
    selectButton.append(status);
    getElement('experiment-list').append(createElement('li', {}, selectButton));
    return { experiment, selectButton, status };
  });
  onActivate(getElement('experiment-run'), () =>
    callConsole('POST', `/experiments/${selected.name}`, { language }).then(refresh),
  );
  onActivate(getElement('experiment-stop'), () => callConsole('DELETE', '/experiments').then(refresh));

  /** @param {string | undefined} outcome */
  async function loadChart(outcome) {
    const chartKey = `${selected.name} ${outcome}`;
    if (displayedChartKey === chartKey) return;
    displayedChartKey = chartKey;
    image.hidden = true;
    if (outcome !== 'passed' && outcome !== 'failed') return;
    const response = await sendRequest('GET', `/experiments/${selected.name}/chart`);
    const chart = await response.blob();
    if (!response.ok || displayedChartKey !== chartKey) return;
    URL.revokeObjectURL(image.src);
    Object.assign(image, { src: URL.createObjectURL(chart), alt: selected.title[language], hidden: false });
  }

  return ({ experiments: runs }) => {
    for (const { experiment, selectButton, status } of entries) {
      const outcome = runs[experiment.name]?.outcome;
      selectButton.ariaCurrent = String(experiment === selected);
      status.replaceChildren(outcome ? createBadge(t.outcomes[outcome], STATUS_COLORS[outcome]) : '');
    }
    const isBusy = Object.values(runs).some(({ outcome }) => outcome === 'running');
    const run = runs[selected.name];
    getElement('experiment-run').hidden = isBusy;
    getElement('experiment-stop').hidden = !isBusy;
    getElement('experiment-title').textContent = selected.title[language];
    getElement('experiment-about').textContent = selected.about[language];
    getElement('experiment-log').textContent =
      `$ flashmart-lab run ${selected.name}\n${run?.log ?? ''}`.trim();
    loadChart(run?.outcome);
  };
}
