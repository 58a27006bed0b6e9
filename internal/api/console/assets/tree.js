// The keys as a tree of slash-separated folders. A folder is read a page at a time, and the keys below its subfolders
// are skipped, so the cost follows what is shown and not what is stored.

import {call} from './api.js';
import {fromWire, keyLink, prefixEnd, show, wireRange} from './bytes.js';
import {attempt, button, empty, fill, h} from './dom.js';
import {count} from './format.js';

const pageEntries = 100;

// readPage returns a folder's entries from a key on, and where the next page begins if there is one.
async function readPage({rights, signal}, prefix, from) {
  const entries = [];
  for (const [start, end] of rights.readable(from, prefixEnd(prefix))) {
    if (from < start) from = start;
    for (let more = true; more && from < end;) {
      const reply = await call('kv/range', {...wireRange([from, end]), limit: pageEntries + 1, keys_only: true}, signal);
      for (const key of (reply.kvs ?? []).map(kv => fromWire(kv.key))) {
        if (key < from) continue;
        if (entries.length === pageEntries) return {entries, next: from};
        const slash = key.indexOf('/', prefix.length);
        const entry = slash < 0 ? {key} : {key: key.slice(0, slash + 1), folder: true};
        entries.push(entry);
        from = entry.folder ? prefixEnd(entry.key) : key + '\0';
      }
      more = reply.more;
    }
  }
  return {entries};
}

// countKeys labels the folders, in one request. Without its answer the tree is still whole.
async function countKeys({rights, signal}, folders) {
  const parts = folders.flatMap(f => rights.readable(f.key, prefixEnd(f.key)).map(range => ({label: f.label, range})));
  if (parts.length === 0) return;
  const success = parts.map(({range}) => ({request_range: {...wireRange(range), count_only: true}}));
  const {responses = []} = await call('kv/txn', {success}, signal).catch(() => ({}));
  const totals = new Map();
  responses.forEach((r, i) => totals.set(parts[i].label, (totals.get(parts[i].label) ?? 0) + Number(r.response_range.count ?? 0)));
  totals.forEach((total, label) => fill(label, count(total)));
}

function folderItem(context, entry, name, open) {
  const children = h('ul', {hidden: true});
  const toggle = button([h('span', {class: 'name'}, name), entry.label], () => setOpen(children.hidden), {class: 'entry folder', 'aria-expanded': 'false'});
  const setOpen = wanted => {
    children.hidden = !wanted;
    toggle.setAttribute('aria-expanded', wanted);
    context.open[wanted ? 'add' : 'delete'](entry.key);
    fill(children);
    if (wanted) appendPage(context, children, entry.key, entry.key);
  };
  if (open) setOpen(true);
  return h('li', {}, toggle, children);
}

function appendPage(context, list, prefix, from, takeFocus = false) {
  const pending = h('li', {class: 'muted entry'}, 'Loading…');
  list.append(pending);
  return attempt(pending, async () => {
    const {entries, next} = await readPage(context, prefix, from);
    const whole = from === prefix && !next;
    const items = entries.map(entry => {
      const name = show(entry.key.slice(list === context.root ? 0 : prefix.length)) || '(this folder)';
      if (!entry.folder) {
        const current = entry.key === context.selected() && 'true';
        return h('li', {}, h('a', {class: 'entry', href: keyLink(entry.key), 'aria-current': current}, h('span', {class: 'name'}, name)));
      }
      entry.label = h('span', {class: 'muted'});
      const wanted = context.open.has(entry.key) || context.selected()?.startsWith(entry.key) || whole && entries.length === 1;
      return folderItem(context, entry, name, wanted);
    });
    if (whole && items.length === 0) items.push(h('li', {}, empty(prefix ? 'No key that you may read begins so.' : 'There are no keys that you may read.')));
    if (next) {
      const more = h('li', {}, button('Show more', () => { more.remove(); appendPage(context, list, prefix, next, true); }, {class: 'entry more'}));
      items.push(more);
    }
    pending.replaceWith(...items);
    if (takeFocus) items[0]?.firstChild.focus();
    await countKeys(context, entries.filter(entry => entry.folder));
  });
}

function moveFocus(event) {
  const at = event.target, open = at.getAttribute('aria-expanded');
  const all = [...event.currentTarget.querySelectorAll('a.entry, button.entry')], i = all.indexOf(at);
  switch (event.key) {
    case 'ArrowDown': all[i + 1]?.focus(); break;
    case 'ArrowUp': all[i - 1]?.focus(); break;
    case 'ArrowRight': open === 'false' ? at.click() : open && all[i + 1]?.focus(); break;
    case 'ArrowLeft': open === 'true' ? at.click() : at.closest('ul').closest('li')?.firstChild.focus(); break;
    default: return;
  }
  event.preventDefault();
}

// tree returns the list of keys that begin with prefix. The context has the user's rights, a signal, the set of open
// folders, and a function that gives the selected key.
export function tree(context, prefix) {
  const root = h('ul', {class: 'tree', 'aria-label': 'Keys', onkeydown: moveFocus});
  appendPage({...context, root}, root, prefix, prefix);
  return root;
}
