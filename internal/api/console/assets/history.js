// A key's versions, newest first. They come from a watch, which sees past deletions and goes on into the future.

import {Compacted, getKey, watch} from './api.js';
import {fromWire, toWire} from './bytes.js';
import {diffView} from './diff.js';
import {badge, empty, fill, h} from './dom.js';
import {count} from './format.js';

const shownVersions = 50;

export async function showHistory(place, key, signal) {
  for (let from = '1'; ;) {
    try {
      return await follow(place, key, from, signal);
    } catch (error) {
      if (!(error instanceof Compacted)) throw error;
      from = error.revision;
    }
  }
}

// A watch does not say when it has read all of the past, which takes a moment in a large store.
async function follow(place, key, from, signal) {
  const none = empty('No version has been found so far.'), list = h('div');
  const older = empty(from === '1' ? '' : `The history before revision ${count(from)} has been compacted.`);
  let before = '';
  const add = events => events.forEach(({type, kv}, i) => {
    const value = fromWire(kv.value);
    none.remove();
    if (i >= events.length - shownVersions) list.prepend(version(type, kv, before, value));
    if (events.length > shownVersions || list.children.length > shownVersions) fill(older, `Only the last ${shownVersions} versions are shown.`);
    if (list.children.length > shownVersions) list.lastChild.remove();
    before = value;
  });

  // If from has been compacted, the watch says where to begin.
  const {kvs = []} = await getKey(key, from, signal).catch(error => error.message.includes('compacted') ? {} : Promise.reject(error));
  add(kvs.filter(kv => BigInt(kv.mod_revision) < BigInt(from)).map(kv => ({kv})));
  for await (const {created, events = []} of watch([{key: toWire(key), start_revision: from}], signal)) {
    if (created) fill(place, list.children.length === 0 && none, list, older);
    add(events);
  }
}

function version(type, kv, before, value) {
  const what = type === 'DELETE' ? badge('bad', 'deleted') : kv.version === '1' ? badge('good', 'created') : badge('plain', `version ${kv.version}`);
  return h('article', {class: 'version'}, h('h3', {}, `Revision ${count(kv.mod_revision)} `, what), diffView(before, value));
}
