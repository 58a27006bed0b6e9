// Leases, with their keys and the time that each has left.

import {call} from './api.js';
import {fromWire, keyLink, show} from './bytes.js';
import {attempt, button, card, empty, fill, h, sleep, table} from './dom.js';
import {count, duration, leaseID, number, plural} from './format.js';

const pageLeases = 25;
const shownKeys = 5;
const pollMilliseconds = 2000;

export async function leasesPage(place, signal) {
  const body = h('div'), position = h('span', {class: 'muted'});
  const turn = pages => () => attempt(body, () => { first += pages * pageLeases; return draw(); });
  const previous = button('Previous', turn(-1), {hidden: true}), next = button('Next', turn(1), {hidden: true});
  let first = 0, ids = [];

  async function draw() {
    first = Math.max(0, Math.min(first, Math.floor((ids.length - 1) / pageLeases) * pageLeases));
    const asked = first, page = ids.slice(first, first + pageLeases);
    const leases = await Promise.all(page.map(ID => call('lease/timetolive', {ID, keys: true}, signal)));
    if (asked !== first) return;
    previous.hidden = next.hidden = ids.length <= pageLeases;
    fill(position, ids.length > pageLeases ? `${count(first + 1)} to ${count(first + page.length)} of ${count(ids.length)}` : plural(ids.length, 'lease'));
    fill(body, ids.length === 0 ? empty('There are no leases.') :
      table(['ID', 'Time left', 'Granted for', 'Keys'], leases.filter(lease => number(lease.TTL) >= 0).map(row)));
  }

  fill(place, card('Leases', body, h('div', {class: 'row end'}, position, previous, next)));
  for (;; await sleep(pollMilliseconds, signal)) {
    // Redrawing would take the keyboard's place from under it.
    if (body.contains(document.activeElement) || document.hidden && body.firstChild) continue;
    await attempt(body, async () => {
      const {leases = []} = await call('lease/leases', {}, signal);
      ids = leases.map(lease => lease.ID).sort();
      await draw();
    });
  }
}

function row({ID, TTL, grantedTTL, keys = []}) {
  const links = keys.map(fromWire).sort().slice(0, shownKeys).map(key => h('a', {href: keyLink(key)}, show(key)));
  return [
    h('code', {}, leaseID(ID)),
    h('span', {class: 'row'}, h('progress', {value: number(TTL), max: grantedTTL, 'aria-hidden': 'true'}), duration(TTL)),
    duration(grantedTTL),
    h('div', {class: 'stack'}, links, keys.length !== links.length && h('span', {class: 'muted'}, `and ${count(keys.length - links.length)} more`)),
  ];
}
