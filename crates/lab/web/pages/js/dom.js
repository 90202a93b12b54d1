// DOM helpers. Strings are inserted as text nodes and never parsed as HTML, which prevents XSS.

/** @typedef {Record<string, string | number>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
export function createElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
export function createSvgElement(tag, attributes = {}, ...children) {
  return populateElement(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
}

/** @param {string} id */
export function getElement(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`element #${id} not found`);
  return element;
}

/**
 * @param {HTMLElement} form
 * @param {string} name
 */
export function getInput(form, name) {
  return /** @type {HTMLInputElement} */ (form.querySelector(`input[name="${name}"]`));
}

/**
 * @param {string} text
 * @param {string} color CSS class that sets --color
 */
export const createBadge = (text, color) => createElement('span', { class: `badge ${color}` }, text);

/** @param {[label: string, value: string, color?: string][]} stats rows of a `<dl>` */
export function createDefinitions(stats) {
  return stats.map(([label, value, color = '']) =>
    createElement('div', {}, createElement('dt', {}, label), createElement('dd', { class: color }, value)),
  );
}

/** @param {[label: string, color: string][]} entries one per color */
export function createLegend(entries) {
  return createElement(
    'ul',
    { class: 'legend' },
    ...entries.map(([label, color]) => createElement('li', { class: color }, label)),
  );
}

const TOAST_DURATION_MS = 5000;
let toastTimer = 0;

/**
 * @param {string} text
 * @param {'success' | 'error'} color
 */
export function showToast(text, color = 'success') {
  const element = Object.assign(getElement('toast'), { textContent: text, className: color, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.hidden = true), TOAST_DURATION_MS);
}

/**
 * Runs `action` on click or submit. Ignores events while it is pending, and shows an error as a toast.
 * @template {HTMLElement} E
 * @param {E} control
 * @param {(event: Event) => unknown} action
 */
export function onActivate(control, action) {
  control.addEventListener(control instanceof HTMLFormElement ? 'submit' : 'click', async (event) => {
    event.preventDefault();
    if (control.ariaBusy) return;
    control.ariaBusy = 'true';
    try {
      await action(event);
    } catch (error) {
      showToast(error instanceof Error ? error.message : String(error), 'error');
    } finally {
      control.ariaBusy = null;
    }
  });
  return control;
}

/**
 * @param {string} label
 * @param {() => unknown} action
 */
export const createButton = (label, action) =>
  onActivate(createElement('button', { type: 'button' }, label), action);
