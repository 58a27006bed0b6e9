// The keys page: a search and the tree, beside one key or a live watch.

import {call, watch} from './api.js';
import {fromText, fromWire, keyLink, prefixEnd, show, toWire, wireRange} from './bytes.js';
import {showKey} from './detail.js';
import {Task, ask, attempt, badge, button, empty, fill, h, sleep} from './dom.js';
import {Rights} from './rights.js';
import {tree} from './tree.js';

const typingPause = 200;
const feedLength = 200;
const previewBytes = 200;

function selected() {
  try {
    const key = decodeURIComponent(location.hash.slice('#/keys/'.length));
    return /^[\0-\xff]+$/.test(key) ? key : null;
  } catch {
    return null;
  }
}

export async function keysPage(place, signal) {
  const rights = await Rights.load(signal);
  const listing = new Task(signal), viewing = new Task(signal), open = new Set();
  const list = h('div', {class: 'listing'}), pane = h('section', {class: 'card pane'});
  const search = h('input', {type: 'search', placeholder: 'Search by prefix', 'aria-label': 'Search by prefix', spellcheck: 'false'});
  const watchButton = button('Watch', () => watching() ? showSelected() : showFeed(), {'aria-pressed': 'false'});
  const watching = () => watchButton.ariaPressed === 'true';

  const showTree = () => fill(list, tree({rights, open, selected, signal: listing.restart()}, fromText(search.value)));
  const showFeed = () => {
    watchButton.ariaPressed = 'true';
    feed(pane, rights, fromText(search.value), viewing.restart());
  };
  const showSelected = () => {
    if (location.hash.split('/')[1] !== 'keys') return;
    const key = selected(), signal = viewing.restart();
    watchButton.ariaPressed = 'false';
    for (const link of list.querySelectorAll('a')) link.ariaCurrent = key && link.getAttribute('href') === keyLink(key) ? 'true' : null;
    if (key) showKey(pane, key, {rights, signal, onchange: showTree});
    else fill(pane, empty('Choose a key, or watch the prefix for changes.'));
  };

  search.addEventListener('input', () => attempt(list, async () => {
    await sleep(typingPause, listing.restart());
    showTree();
    if (watching()) showFeed();
  }));
  list.addEventListener('click', event => watching() && event.target.closest('a')?.hash === location.hash && showSelected());
  addEventListener('hashchange', showSelected, {signal});
  addEventListener('keydown', event => {
    if (event.key !== '/' || event.target.closest('input, textarea, dialog')) return;
    event.preventDefault();
    search.focus();
  }, {signal});

  fill(place,
    h('section', {class: 'card browser'}, search,
      h('div', {class: 'row'}, watchButton, button('Refresh', showTree), rights.write.length > 0 && button('New key', () => createKey(search.value, showTree))),
      list),
    pane);
  showTree();
  showSelected();
}

function createKey(prefix, oncreate) {
  const name = h('input', {name: 'key', value: prefix, required: true, spellcheck: 'false'});
  const value = h('textarea', {name: 'value', rows: 8, spellcheck: 'false'});
  ask('New key', [h('label', {}, 'Key', name), h('label', {}, 'Value', value)], 'Create', async () => {
    const key = toWire(fromText(name.value));
    const {succeeded} = await call('kv/txn', {
      compare: [{key, target: 'CREATE', create_revision: 0}],
      success: [{request_put: {key, value: toWire(fromText(value.value))}}],
    });
    if (!succeeded) throw new Error('This key exists already.');
    location.hash = keyLink(fromText(name.value));
    oncreate();
  });
}

function feed(pane, rights, prefix, signal) {
  const state = h('div'), events = h('ol', {class: 'feed'});
  fill(pane, h('h2', {class: 'title'}, 'Watching ', prefix ? h('code', {}, show(prefix)) : 'every key that you may read'), state, events);
  attempt(state, async () => {
    const ranges = rights.readable(prefix, prefixEnd(prefix));
    if (ranges.length === 0) throw new Error('permission denied');
    for await (const reply of watch(ranges.map(wireRange), signal)) {
      for (const {type, kv} of (reply.events ?? []).slice(-feedLength)) {
        const key = fromWire(kv.key);
        events.prepend(h('li', {}, h('span', {class: 'muted'}, kv.mod_revision), type === 'DELETE' ? badge('bad', 'delete') : badge('good', 'put'),
          h('a', {href: keyLink(key)}, show(key)), h('span', {class: 'muted preview'}, show(fromWire(kv.value).slice(0, previewBytes)))));
      }
      while (events.children.length > feedLength) events.lastChild.remove();
      fill(state, events.children.length === 0 && empty('No change so far.'));
    }
  });
}
