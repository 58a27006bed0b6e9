// One key: its value, kept current by a watch; its editor; its history.

import {call, getKey, watch} from './api.js';
import {fromHex, fromText, fromWire, hexDump, show, showLines, spreadJSON, toHex, toText, toWire} from './bytes.js';
import {diffView} from './diff.js';
import {Task, ask, attempt, button, choice, empty, fill, h} from './dom.js';
import {count, leaseID, size} from './format.js';
import {showHistory} from './history.js';

// Past this, a browser lays a value out too slowly to be of use.
const shownBytes = 256 << 10;

export function showKey(pane, key, {rights, signal, onchange}) {
  const body = h('div'), tab = new Task(signal);
  const open = name => {
    const place = h('div'), signal = tab.restart();
    fill(body, place);
    attempt(place, () => name === 'Value' ? showValue(place, key, {rights, signal, onchange}) : showHistory(place, key, signal));
  };
  fill(pane, h('div', {class: 'row apart'}, h('h2', {class: 'title'}, h('code', {}, show(key))), choice('View', ['Value', 'History'], 'Value', open)), body);
  open('Value');
}

async function showValue(place, key, {rights, signal, onchange}) {
  const {header, kvs} = await getKey(key, 0, signal);
  const notice = h('div'), view = h('div');
  let current = kvs?.[0], editing = false, format = null;

  const draw = () => {
    editing = false;
    if (!current) return fill(view, empty('This key does not exist now. Its history may show what it held.'));
    const value = fromWire(current.value), forms = formsOf(value), content = h('pre', {class: 'value', tabindex: 0});
    const showAs = name => fill(content, forms.get(name)() || h('span', {class: 'muted'}, '(empty)'));
    const initial = forms.has(format) ? format : forms.has('JSON') ? 'JSON' : toText(value) === null ? 'Hex' : 'Text';
    showAs(initial);
    fill(view, facts(current, value),
      h('div', {class: 'row apart'}, choice('Format', [...forms.keys()], initial, name => showAs(format = name)),
        rights.mayWrite(key) && h('div', {class: 'row'},
          button('Edit', () => { editing = true; edit(view, current, finish); }),
          button('Delete', () => remove(current, onchange), {class: 'danger'}))),
      content, value.length > shownBytes && empty(`Only the first ${size(shownBytes)} are shown.`));
  };
  const finish = () => {
    draw();
    view.querySelector('button')?.focus();
  };

  fill(place, notice, view);
  draw();
  await attempt(notice, async () => {
    for await (const {events = []} of watch([{key: toWire(key), start_revision: String(BigInt(header.revision) + 1n)}], signal)) {
      if (events.length === 0) continue;
      current = events.at(-1).type === 'DELETE' ? null : events.at(-1).kv;
      if (!editing) draw();
    }
  });
}

function formsOf(value) {
  const part = value.slice(0, shownBytes), json = spreadJSON(part);
  return new Map([['Text', () => showLines(part)], json && ['JSON', () => showLines(json)], ['Hex', () => hexDump(part)]].filter(Boolean));
}

function facts(kv, value) {
  const fact = (name, text) => h('div', {}, h('dt', {}, name), h('dd', {}, text));
  return h('dl', {class: 'facts'}, fact('Size', size(value.length)), fact('Version', count(kv.version)), fact('Changed at', `revision ${count(kv.mod_revision)}`),
    fact('Created at', `revision ${count(kv.create_revision)}`), fact('Lease', kv.lease ? leaseID(kv.lease) : 'none'));
}

// ifUnchanged does one operation if the key is still as kv has it (or absent, for null), and else reads the key.
function ifUnchanged(key, kv, operation) {
  return call('kv/txn', {compare: [{key, target: 'MOD', mod_revision: kv?.mod_revision ?? 0}], success: [operation], failure: [{request_range: {key}}]});
}

function edit(place, kv, finish) {
  // A text box cannot keep carriage returns or bytes that are not UTF-8.
  const bytes = fromWire(kv.value), text = toText(bytes), asHex = text === null || /[\0\r]/.test(text);
  const box = h('textarea', {class: 'value', rows: 16, spellcheck: 'false', 'aria-label': asHex ? 'Value in hex' : 'Value'});
  const outcome = h('div');
  box.value = asHex ? toHex(bytes) : text;

  const save = base => attempt(outcome, async () => {
    const mine = asHex ? fromHex(box.value) : fromText(box.value);
    const reply = await ifUnchanged(kv.key, base, {request_put: {key: kv.key, value: toWire(mine), ignore_lease: Boolean(base)}});
    if (reply.succeeded) return finish();
    const theirs = reply.responses[0].response_range.kvs?.[0] ?? null;
    fill(outcome, h('div', {class: 'notice warn conflict', role: 'alert'},
      h('p', {}, `Nothing was saved: someone else has ${theirs ? 'changed' : 'deleted'} this key meanwhile. Yours differs from theirs like this:`),
      diffView(fromWire(theirs?.value), mine),
      h('div', {class: 'row'}, button('Overwrite theirs', () => save(theirs), {class: 'danger'}), button('Discard mine', finish))));
  });
  fill(place, asHex && h('p', {class: 'muted'}, 'This value is not plain text, so it is edited in hex.'), box,
    h('div', {class: 'row end'}, button('Cancel', finish), button('Save', () => save(kv), {class: 'primary'})), outcome);
  box.focus();
}

function remove(kv, onchange) {
  ask('Delete this key?', h('p', {}, h('code', {}, show(fromWire(kv.key)))), 'Delete', async () => {
    const {succeeded} = await ifUnchanged(kv.key, kv, {request_delete_range: {key: kv.key}});
    if (!succeeded) throw new Error('Nothing was deleted: someone else has changed this key meanwhile.');
    onchange();
  }, 'danger');
}
