// A small line chart of the last few minutes.

import {h, svg} from './dom.js';

export const windowSeconds = 180;
const width = 360, height = 96;

// ceiling returns the next of 1, 2, 5, 10, 20 …
function ceiling(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].map(step => step * magnitude).find(top => top >= value);
}

// chart draws one line for each [label, field] from points that have a time in seconds. A null leaves a gap.
export function chart(title, points, lines, format, roundUp = ceiling) {
  const latest = points.at(-1);
  const top = roundUp(Math.max(...points.flatMap(p => lines.map(([, field]) => p[field] ?? 0)), 1));
  const span = Math.max(20, Math.min(windowSeconds, latest.time - points[0].time));
  const x = p => (width * (1 - (latest.time - p.time) / span)).toFixed(1);
  const y = value => (height - 1 - (height - 2) * value / top).toFixed(1);
  const path = field => points.map((p, i) => p[field] == null ? '' :
    `${points[i - 1]?.[field] == null ? 'M' : 'L'}${x(p)} ${y(p[field])}h0`).join('');

  return h('section', {class: 'card chart'},
    h('h2', {}, title),
    h('div', {class: 'row'}, lines.map(([label, field], i) =>
      h('span', {class: `legend series${i}`}, h('strong', {}, latest[field] == null ? '–' : format(latest[field])), ' ', label))),
    h('div', {class: 'axis'}, format(top)),
    svg('svg', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': `${title} over time`},
      [0, top / 2, top].map(level => svg('path', {class: 'grid', d: `M0 ${y(level)}H${width}`})),
      lines.map(([, field], i) => svg('path', {class: `line series${i}`, d: path(field)}))),
    h('div', {class: 'axis row apart'}, h('span', {}, `${Math.round(span)} s ago`), h('span', {}, 'now')));
}
