// Live topology diagram. Each server node has fault-injection buttons: kill, hang and restore.

import {
  createBadge,
  createButton,
  createDefinitions,
  createElement,
  createLegend,
  createSvgElement,
  getElement,
} from './dom.js';
import { callConsole, sumMetric } from './console-api.js';
import { formatCount, formatMillis, t } from './i18n.js';
import { Edge } from './edge.js';

/**
 * @typedef {import('./console-api.js').State} State
 * @typedef {import('./console-api.js').Target} Target
 * @typedef {Parameters<typeof createDefinitions>[0]} StatRows
 */

/** @type {Target[]} */
const INSTANCES = ['a', 'b'];
const SERVERS = /** @type {const} */ ([
  ['a', 'A'],
  ['b', 'B'],
  ['redis', 'Redis'],
  ['mysql', 'MySQL'],
]);
const STATUS_COLORS = {
  running: 'success',
  killed: 'error',
  hung: 'warning',
  restoring: 'warning',
  unresponsive: 'warning',
};

/**
 * The injected fault, or 'unresponsive' for a running instance whose metrics scrape failed.
 * @param {State} state
 * @param {Target} target
 */
function getStatus({ conditions, samples }, target) {
  const isUnresponsive = samples.at(-1)?.instances[INSTANCES.indexOf(target)] === null;
  return conditions[target] === 'running' && isUnresponsive ? 'unresponsive' : conditions[target];
}

/** @param {State} state */
export function renderStatusBadges(state) {
  const badges = SERVERS.map(([target, name]) => {
    const status = getStatus(state, target);
    const text = status === 'running' ? `● ${name}` : `○ ${name} ${t.conditions[status]}`;
    return createElement('li', {}, createBadge(text, STATUS_COLORS[status]));
  });
  getElement('server-statuses').replaceChildren(...badges);
}

/**
 * @param {Target | 'clients'} id
 * @param {string} title
 */
function createNode(id, title) {
  const [statusSlot, stats] = [createElement('span'), createElement('dl')];
  const header = createElement('header', {}, createElement('h3', { class: id }, title), statusSlot);
  const element = createElement('section', { id: `node-${id}`, class: 'node' }, header, stats);
  element.style.gridArea = id;
  return { element, statusSlot, stats };
}

/**
 * @param {Target} target
 * @param {string} title
 * @param {() => Promise<void>} refresh
 */
function createServerNode(target, title, refresh) {
  const { element, statusSlot, stats } = createNode(target, title);
  const [kill, hang, restore] = Object.entries(t.actions).map(([action, label]) =>
    createButton(label, () => callConsole('POST', '/faults', { target, action }).then(refresh)),
  );
  element.append(createElement('footer', {}, kill, hang, restore));

  /** @param {State} state @param {StatRows} rows */
  function render(state, rows) {
    const status = getStatus(state, target);
    element.dataset.status = status;
    statusSlot.replaceChildren(createBadge(t.conditions[status], STATUS_COLORS[status]));
    stats.replaceChildren(...createDefinitions(rows));
    kill.disabled = hang.disabled = state.conditions[target] !== 'running';
    restore.disabled = status !== 'killed' && status !== 'hung';
  }
  return { element, render };
}

/**
 * @param {import('./console-api.js').InstanceMetrics | null | undefined} metrics
 * @returns {StatRows}
 */
function getInstanceStats(metrics) {
  /** @param {number} [state] @returns {[string, string?]} */
  const formatBreaker = (state) =>
    state === undefined ? ['–'] : [t.breakers[state], ['success', 'warning', 'error'][state]];
  /** @type {[string, string?]} */
  const lag =
    metrics?.feed_current === 0 ? [t.behind, 'error'] : [formatMillis(metrics && metrics.feed_lag * 1000)];
  return [
    [t.requests, formatCount(metrics?.requests)],
    [t.localHits, formatCount(metrics?.local)],
    [t.redisBreaker, ...formatBreaker(metrics?.redis_breaker)],
    [t.mysqlBreaker, ...formatBreaker(metrics?.mysql_breaker)],
    [t.feedLag, ...lag],
  ];
}

/**
 * @param {import('./console-api.js').Setup} setup
 * @param {() => Promise<void>} refresh
 * @returns {(state: State) => void}
 */
export function initDiagram(setup, refresh) {
  const clients = createNode('clients', t.clients);
  const redis = createServerNode('redis', t.topologies[setup.redis], refresh);
  const mysql = createServerNode('mysql', 'MySQL', refresh);
  const instances = setup.instances.map(({ name }, index) => {
    const node = createServerNode(INSTANCES[index], t.instance(name), refresh);
    const edges = {
      http: new Edge(clients.element, node.element, 'success'),
      redis: new Edge(node.element, redis.element, 'redis', -24),
      mysql: new Edge(node.element, mysql.element, 'mysql'),
      binlog: new Edge(mysql.element, node.element, 'binlog', 24),
    };
    return { ...node, edges };
  });
  const edges = instances.flatMap((instance) => Object.values(instance.edges));
  const nodeElements = [clients, ...instances, redis, mysql].map(({ element }) => element);

  getElement('diagram').append(
    createSvgElement('svg', { 'aria-hidden': 'true' }, ...edges.map((edge) => edge.element)),
    ...nodeElements,
    createLegend([
      [t.edges.http, 'success'],
      [t.edges.redis, 'redis'],
      [t.edges.mysql, 'mysql'],
      [t.edges.binlog, 'binlog'],
      [t.edges.disconnected, 'error'],
    ]),
  );
  const resizeObserver = new ResizeObserver(() => {
    const isVertical = redis.element.offsetTop === mysql.element.offsetTop;
    for (const edge of edges) edge.updateLayout(isVertical);
  });
  for (const element of [getElement('diagram'), ...nodeElements]) resizeObserver.observe(element);

  return (state) => {
    const sample = state.samples.at(-1);
    const [orders, commits] = [sumMetric(sample, 'orders'), sumMetric(sample, 'commits')];
    const errors = sumMetric(sample, 'errors');
    clients.stats.replaceChildren(
      ...createDefinitions([
        [t.requests, formatCount(sumMetric(sample, 'requests'))],
        [t.serverErrors, formatCount(errors), errors ? 'error' : ''],
        ['p50', formatMillis(sample?.p50_ms)],
        ['p99', formatMillis(sample?.p99_ms)],
      ]),
    );
    redis.render(state, [
      [t.redisHits, formatCount(sumMetric(sample, 'redis'))],
      [t.reservations, formatCount(sumMetric(sample, 'gate_calls'))],
      [t.locksAcquired, formatCount(sumMetric(sample, 'locks_taken'))],
      [t.locksHeld, formatCount(sumMetric(sample, 'locks_held'))],
    ]);
    mysql.render(state, [
      [t.queries, formatCount(sumMetric(sample, 'queries'))],
      [t.ordersRate, formatCount(orders)],
      [t.commits, formatCount(commits)],
      [t.ordersPerCommit, orders && commits ? (orders / commits).toFixed(1) : '–'],
    ]);
    instances.forEach(({ render, edges }, index) => {
      const metrics = sample?.instances[index];
      render(state, getInstanceStats(metrics));
      edges.http.render(metrics !== null, metrics?.requests ?? 0);
      edges.redis.render(
        metrics?.redis_breaker === 0,
        metrics ? metrics.redis + metrics.locks_taken + metrics.gate_calls : 0,
      );
      edges.mysql.render(metrics?.mysql_breaker === 0, metrics?.queries ?? 0);
      edges.binlog.render(metrics?.feed_current === 1, 1 + (metrics?.commits ?? 0));
    });
  };
}
