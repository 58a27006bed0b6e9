// Users and roles: all of them for root, and their own for anyone else.

import {call, session} from './api.js';
import {END, plain, prefixEnd, show} from './bytes.js';
import {attempt, badge, button, card, empty, fill, h, table} from './dom.js';
import {Rights, permissionRange} from './rights.js';

const pageNames = 50;

export async function usersPage(place, signal) {
  const {root} = await Rights.load(signal);
  const rolesOf = async name => (await call('auth/user/get', {name}, signal)).roles ?? [];
  const [users = [], roles = []] = root ?
    [(await call('auth/user/list', {}, signal)).users, [...new Set(['root', ...(await call('auth/role/list', {}, signal)).roles ?? []])]] :
    [[session.user], await rolesOf(session.user)];

  const userRow = async name => [h('strong', {}, plain(name)), h('div', {class: 'row'}, (await rolesOf(name)).map(role => badge('plain', plain(role))))];
  const roleRow = async role => {
    // The root role can be held without ever being created.
    const {perm = []} = role === 'root' ? {perm: [{permType: 'READWRITE', range_end: 'AA=='}]} : await call('auth/role/get', {role}, signal);
    return [h('strong', {}, plain(role)), h('div', {class: 'stack'}, perm.length === 0 ? h('span', {class: 'muted'}, 'none') : perm.map(permission))];
  };
  fill(place,
    !session.user && h('p', {class: 'notice warn'}, 'Auth is off, so every client may do everything. ', h('code', {}, 'etcdctl auth enable'), ' turns it on.'),
    paged(root ? 'Users' : 'You', ['Name', 'Roles'], users, userRow),
    paged(root ? 'Roles' : 'Your roles', ['Name', 'Permissions'], roles, roleRow));
}

function paged(title, columns, names, row) {
  const body = h('div'), rows = [];
  const more = button('Show more', () => attempt(body, load));
  async function load() {
    more.hidden = true;
    rows.push(...await Promise.all(names.slice(rows.length, rows.length + pageNames).map(row)));
    more.hidden = rows.length === names.length;
    fill(body, rows.length === 0 ? empty('There are none.') : table(columns, rows));
  }
  attempt(body, load);
  return card(title, body, more);
}

function permission(p) {
  const [start, end] = permissionRange(p), code = key => h('code', {}, show(key));
  const scope = end === END && start <= '\0' ? 'every key' :
    end === start + '\0' ? ['the key ', code(start)] :
    end === prefixEnd(start) ? ['keys that begin with ', code(start)] :
    end === END ? ['keys from ', code(start), ' on'] : ['keys from ', code(start), ' to just before ', code(end)];
  return h('span', {}, badge(p.permType ? 'accent' : 'plain', {WRITE: 'write', READWRITE: 'read and write'}[p.permType] ?? 'read'), ' ', scope);
}
