// SVG line chart of the last WINDOW_SECONDS of samples.

import { createElement, createLegend, createSvgElement } from './dom.js';
import { t } from './i18n.js';

/**
 * @typedef {import('./console-api.js').Sample} Sample
 * @typedef {[label: string, color: string, value: (sample: Sample) => number | null]} Series
 */

const WINDOW_SECONDS = 60;
const [WIDTH, HEIGHT] = [300, 132];
const PLOT = { left: 34, right: WIDTH - 2, top: 8, bottom: HEIGHT - 18 };
const compact = new Intl.NumberFormat('en', { notation: 'compact' });

/** @param {number} maxValue @returns {number} a round upper bound whose half is also round */
function getAxisMaximum(maxValue) {
  const power = 10 ** Math.floor(Math.log10(maxValue));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= maxValue) ?? 10);
}

/** @param {number} age in seconds */
const toPixelX = (age) => PLOT.right - (age / WINDOW_SECONDS) * (PLOT.right - PLOT.left);

/** @param {number} fraction of the plot's height */
const toPixelY = (fraction) => PLOT.bottom - fraction * (PLOT.bottom - PLOT.top);

/** @param {number} axisMaximum */
function createAxes(axisMaximum) {
  const yTicks = [0, 0.5, 1].flatMap((fraction) => [
    createSvgElement('line', {
      x1: PLOT.left,
      x2: PLOT.right,
      y1: toPixelY(fraction),
      y2: toPixelY(fraction),
    }),
    createSvgElement(
      'text',
      { x: PLOT.left - 5, y: toPixelY(fraction) + 3, 'text-anchor': 'end' },
      compact.format(axisMaximum * fraction),
    ),
  ]);
  const xTicks = ['end', 'middle', 'start'].map((anchor, index) => {
    const age = (index * WINDOW_SECONDS) / 2;
    return createSvgElement(
      'text',
      { x: toPixelX(age), y: HEIGHT - 3, 'text-anchor': anchor },
      age ? `−${age} s` : t.now,
    );
  });
  return [...yTicks, ...xTicks];
}

/**
 * @param {(number | null)[]} values oldest first; null leaves a gap in the line
 * @param {number} axisMaximum
 * @param {string} color
 */
function createSeries(values, axisMaximum, color) {
  /** @type {number[][][]} */
  const segments = [[]];
  values.forEach((value, index) => {
    if (value === null) segments.push([]);
    else segments.at(-1)?.push([toPixelX(values.length - 1 - index), toPixelY(value / axisMaximum)]);
  });
  const shapes = segments
    .filter((points) => points.length > 1)
    .flatMap((points) => {
      const line = `M${points.join('L')}`;
      const area = `${line}V${PLOT.bottom}H${points[0][0]}Z`;
      return [
        createSvgElement('path', { class: 'area', d: area }),
        createSvgElement('path', { class: 'line', d: line }),
      ];
    });
  return createSvgElement('g', { class: color }, ...shapes);
}

/**
 * @param {string} title
 * @param {Series[]} series
 * @param {Sample[]} samples
 */
export function createChart(title, series, samples) {
  const values = series.map(([, , value]) => samples.slice(-WINDOW_SECONDS - 1).map(value));
  const axisMaximum = getAxisMaximum(Math.max(2, ...values.flat().map((value) => value ?? 0)));
  const groups = series.map(([, color], index) => createSeries(values[index], axisMaximum, color)).reverse();
  return createElement(
    'figure',
    { class: 'card chart' },
    createElement('h2', {}, title),
    createLegend(series.map(([label, color]) => [label, color])),
    createSvgElement(
      'svg',
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: 'img', 'aria-label': title },
      ...createAxes(axisMaximum),
      ...groups,
    ),
  );
}
