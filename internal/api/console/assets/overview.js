// The members, their agreement, the quotas, the findings of quoin doctor, and live charts.

import {call} from './api.js';
import {fromWire, plain, show} from './bytes.js';
import {chart, windowSeconds} from './chart.js';
import {attempt, badge, card, empty, fill, h, sleep, table} from './dom.js';
import {count, duration, number, plural, size} from './format.js';

const pollMilliseconds = 2000;

export async function overviewPage(place, signal) {
  const [failure, summary, urgent, charts, members, quotas, findings] = Array.from({length: 7}, () => h('div'));
  summary.className = 'tiles';
  charts.className = 'charts';
  fill(place, failure, summary, urgent, charts, members, quotas, findings);
  let points = [], previous = null;
  for (;; await sleep(pollMilliseconds, signal)) {
    if (document.hidden && previous) continue;
    place.classList.add('stale');
    await attempt(failure, async () => {
      const cluster = await call('quoin/status', {}, signal);
      const sample = {time: performance.now() / 1000, members: (cluster.members ?? []).filter(m => m.facts)};
      const own = sample.members.find(m => m.id === cluster.answered_by)?.facts ?? {};
      points = [...points.filter(p => p.time > sample.time - windowSeconds), point(sample, previous, own)];
      previous = sample;
      fill(failure);
      place.classList.remove('stale');
      update(summary, tiles(cluster, own, (cluster.members ?? []).filter(m => m.facts || m.etcd_version).length));
      fill(charts, drawCharts(points));
      update(members, [memberTable(cluster)]);
      update(quotas, cluster.quotas ? [quotaTable(cluster.quotas)] : []);
      // What is wrong must not lie below the fold.
      const list = [findingList(cluster.findings ?? [])];
      update(urgent, cluster.healthy ? [] : list);
      update(findings, cluster.healthy ? list : []);
    });
  }
}

// update leaves alone what has not changed, so that a command can be selected and copied.
function update(place, children) {
  if (children.length !== place.children.length || children.some((child, i) => !child.isEqualNode(place.children[i]))) fill(place, children);
}

// point turns two samples of the members' counters into rates. A member that restarted between them is left out.
function point(sample, previous, own) {
  const p = {time: sample.time, size: number(own.size_bytes), disk: number(own.disk_bytes)};
  if (!previous) return p;
  const grown = field => sample.members.reduce((sum, m) => {
    const before = previous.members.find(old => old.id === m.id && old.facts.started === m.facts.started);
    return before ? sum + Math.max(0, number(m.facts.requests?.[field]) - number(before.facts.requests?.[field])) : sum;
  }, 0);
  const reads = grown('reads'), writes = grown('writes'), seconds = sample.time - previous.time;
  return {
    ...p, reads: reads / seconds, writes: writes / seconds,
    readTime: reads ? 1000 * grown('read_seconds') / reads : null, writeTime: writes ? 1000 * grown('write_seconds') / writes : null,
  };
}

function drawCharts(points) {
  return [
    chart('Requests per second', points, [['reads', 'reads'], ['writes', 'writes']], n => count(Math.round(n))),
    chart('Mean latency', points, [['reads', 'readTime'], ['writes', 'writeTime']], n => `${n.toFixed(n < 10 ? 1 : 0)} ms`),
    chart('Size', points, [['of data', 'size'], ['on disk', 'disk']], size, n => 2 ** Math.ceil(Math.log2(n))),
  ];
}

function tiles(cluster, own, answered) {
  const tile = (title, value, detail, kind = '') =>
    h('section', {class: 'card tile'}, h('h2', {}, title), h('strong', {class: kind}, value), h('span', {class: 'muted'}, detail));
  const tolerated = number(cluster.failures_tolerated), total = cluster.members?.length ?? 0;
  const margin = cluster.leader ? `tolerates ${plural(tolerated, 'failure')}` : 'has no leader';
  const agreement = !cluster.agree ? 'Not shown' : answered > 1 ? `${answered} of ${total} agree` : total > 1 ? 'Only one answers' : 'One member';
  return [
    tile('Cluster', cluster.healthy ? 'Healthy' : 'Not healthy', `${margin}, at level ${number(cluster.level)}`, cluster.healthy ? 'good' : 'bad'),
    tile('Agreement', agreement, comparedAt(cluster), cluster.agree ? '' : 'bad'),
    tile('Keys', count(own.keys), `at revision ${count(own.revision)}`),
    tile('Last backup', cluster.last_backup ? `${duration(cluster.time - cluster.last_backup)} ago` : 'None', !cluster.last_backup ? 'that is known' : cluster.restore_point ? `a restore would lose ${plural(number(cluster.restore_point.at_risk_revisions), 'revision')}` : 'read back and verified'),
  ];
}

/**
 * comparedAt says where the members were compared. At level 0 that is by HashKV, and not at each call.
 * @param {{time: string, compared_index?: string, migration?: {compared_revision?: string, compared_time?: string}}} cluster
 * @returns {string}
 */
function comparedAt({time, compared_index, migration}) {
  if (!migration) return `at index ${count(compared_index)}`;
  if (!migration.compared_time) return 'not yet compared';
  return `at revision ${count(migration.compared_revision)}, ${duration(number(time) - number(migration.compared_time))} ago`;
}

function memberTable(cluster) {
  const state = ({facts, etcd_version}) => etcd_version ? badge('good', 'up') : !facts ? badge('bad', 'down') : facts.fenced ? badge('bad', 'fenced') : facts.halted ? badge('bad', 'halted') : facts.short ? badge('bad', 'short of room') : badge('good', 'up');
  return card('Members', table(['Name', 'State', 'Role', 'ID', 'Version', ' Lag', ' On disk', 'Client URLs'], (cluster.members ?? []).map(m => [
    h('strong', {}, plain(m.name ?? '(not started)')), state(m), m.role === 'leader' ? badge('accent', m.role) : m.role, h('code', {}, m.id),
    plain(m.etcd_version ? `etcd ${m.etcd_version}` : m.facts?.version ?? '–'), m.facts ? count(m.lag) : '–', m.facts ? size(m.facts.disk_bytes) : '–', h('code', {}, plain((m.client_urls ?? []).join(', '))),
  ])));
}

/**
 * quotaTable shows the fullest first.
 * @param {Array<{prefix: string} & Partial<Record<`${'used'|'limit'}_${'bytes'|'keys'|'revisions'}`, string>>>} quotas
 * @returns {HTMLElement}
 */
function quotaTable(quotas) {
  const resources = [['bytes', size], ['keys', count], ['revisions', count]];
  const percent = q => Math.floor(Math.max(...resources.map(([name]) => q[`limit_${name}`] ? 100 * number(q[`used_${name}`]) / number(q[`limit_${name}`]) : 0)));
  return card('Quotas', table(['Prefix', ' Used', ' Bytes, with history', ' Keys', ' Revisions'], quotas.toSorted((a, b) => percent(b) - percent(a)).map(q => [
    h('code', {}, show(fromWire(q.prefix))), badge(percent(q) >= 100 ? 'bad' : percent(q) >= 80 ? 'warn' : 'good', `${percent(q)}%`),
    ...resources.map(([name, format]) => format(q[`used_${name}`]) + (q[`limit_${name}`] ? ` of ${format(q[`limit_${name}`])}` : '')),
  ])));
}

function findingList(findings) {
  const withCode = text => plain(text ?? '').split('`').map((part, i) => i % 2 ? h('code', {}, part) : part);
  const kinds = {CRITICAL: 'bad', WARNING: 'warn', ADVICE: 'plain'};
  return card('Findings', findings.length === 0 ? empty('Nothing to report.') : findings.map(({severity = 'ADVICE', summary, cause, remedy}) =>
    h('article', {class: 'finding'}, badge(kinds[severity], severity.toLowerCase()),
      h('div', {}, h('h3', {}, plain(summary)), h('p', {class: 'muted'}, plain(cause ?? '')), h('p', {}, withCode(remedy))))));
}
