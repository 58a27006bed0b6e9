// The difference between two values, line by line.

import {showLines, spreadJSON} from './bytes.js';
import {h} from './dom.js';

const context = 3;
// Past this many pairs of lines, the changed middle is shown as wholly replaced.
const maxPairs = 1e6;
const maxShownLines = 400;
const maxLineBytes = 2000;

const lines = value => value === '' ? [] : (spreadJSON(value) ?? value).split('\n');

// align returns [mark, line] for a longest common subsequence and all around it.
function align(a, b) {
  if (a.length * b.length > maxPairs) return [...a.map(line => ['-', line]), ...b.map(line => ['+', line])];
  const common = Array.from({length: a.length + 1}, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  }
  const rows = [];
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    if (i < a.length && a[i] === b[j]) rows.push([' ', a[i++]]), j++;
    else if (j === b.length || i < a.length && common[i + 1][j] >= common[i][j + 1]) rows.push(['-', a[i++]]);
    else rows.push(['+', b[j++]]);
  }
  return rows;
}

function compare(a, b) {
  let head = 0, tail = 0;
  while (head < a.length && a[head] === b[head]) head++;
  while (tail < Math.min(a.length, b.length) - head && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const same = part => part.map(line => [' ', line]);
  return [...same(a.slice(0, head)), ...align(a.slice(head, a.length - tail), b.slice(head, b.length - tail)), ...same(a.slice(a.length - tail))];
}

export function diffView(before, after) {
  const rows = compare(lines(before), lines(after));
  if (rows.every(([mark]) => mark === ' ')) return h('p', {class: 'muted'}, before === after ? 'The value is the same.' : 'Only white space differs.');
  const near = i => rows.slice(Math.max(0, i - context), i + context + 1).some(([mark]) => mark !== ' ');
  const gap = () => h('span', {class: 'muted'}, '  …');
  const shown = [];
  for (let i = 0; i < rows.length && shown.length < maxShownLines; i++) {
    const [mark, line] = rows[i];
    const text = `${mark} ${showLines(line.slice(0, maxLineBytes))}${line.length > maxLineBytes ? '…' : ''}`;
    if (near(i)) shown.push(h({'+': 'ins', '-': 'del', ' ': 'span'}[mark], {}, text));
    else if (i === 0 || near(i - 1)) shown.push(gap());
  }
  return h('pre', {class: 'diff'}, shown, shown.length === maxShownLines && gap());
}
