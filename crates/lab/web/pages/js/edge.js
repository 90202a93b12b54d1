// An edge between two nodes of the diagram. The stroke width grows with the request rate.

import { createSvgElement } from './dom.js';

export class Edge {
  #track = createSvgElement('path', { class: 'track' });
  #flow = createSvgElement('path', { class: 'flow' });

  /**
   * @param {HTMLElement} from
   * @param {HTMLElement} to
   * @param {string} color
   * @param {number} offset pixels from the midpoint of each node's side; separates parallel edges
   */
  constructor(from, to, color, offset = 0) {
    this.endpoints = [from, to];
    this.offset = offset;
    this.element = createSvgElement('g', { class: `edge ${color}` }, this.#track, this.#flow);
  }

  /** @param {boolean} isVertical true for the top-to-bottom layout of narrow viewports */
  updateLayout(isVertical) {
    const [from, to] = this.endpoints.map((node) => {
      const horizontal = { start: node.offsetLeft, size: node.offsetWidth };
      const vertical = { start: node.offsetTop, size: node.offsetHeight };
      const [mainAxis, crossAxis] = isVertical ? [vertical, horizontal] : [horizontal, vertical];
      return {
        near: mainAxis.start,
        far: mainAxis.start + mainAxis.size,
        center: crossAxis.start + crossAxis.size / 2,
      };
    });
    const [start, end] = from.near < to.near ? [from.far, to.near] : [from.near, to.far];
    const middle = (start + end) / 2;
    const [first, ...rest] = [
      [start, from.center + this.offset],
      [middle, from.center + this.offset],
      [middle, to.center + this.offset],
      [end, to.center + this.offset],
    ].map((point) => (isVertical ? point.reverse() : point));
    for (const path of [this.#track, this.#flow]) path.setAttribute('d', `M${first}C${rest}`);
  }

  /**
   * @param {boolean} connected
   * @param {number} rate requests per second
   */
  render(connected, rate) {
    const width = connected && rate > 0 ? 2.5 + 1.6 * Math.log10(1 + rate) : 0;
    this.element.classList.toggle('disconnected', !connected);
    this.element.style.setProperty('--width', `${width}px`);
  }
}
