// What the user may see and change. The server decides; the page asks only so as not to run into refusals.

import {call, session} from './api.js';
import {END, fromWire} from './bytes.js';

export function permissionRange({key, range_end}) {
  const start = fromWire(key), end = fromWire(range_end);
  return [start, end === '' ? start + '\0' : end === '\0' ? END : end];
}

// union returns sorted ranges that do not touch.
function union(ranges) {
  const merged = [];
  for (const [start, end] of ranges.toSorted(([a], [b]) => a < b ? -1 : 1)) {
    const last = merged.at(-1);
    if (!last || last[1] < start) merged.push([start, end]);
    else if (last[1] < end) last[1] = end;
  }
  return merged;
}

export class Rights {
  static async load(signal) {
    const everything = new Rights([['', END]], [['', END]], true);
    if (!session.user) return everything;
    const {roles = []} = await call('auth/user/get', {name: session.user}, signal);
    if (roles.includes('root')) return everything;
    const replies = await Promise.all(roles.map(role => call('auth/role/get', {role}, signal)));
    const without = type => replies.flatMap(reply => reply.perm ?? []).filter(p => (p.permType ?? 'READ') !== type).map(permissionRange);
    return new Rights(union(without('WRITE')), union(without('READ')), false);
  }

  constructor(read, write, root) { Object.assign(this, {read, write, root}); }

  // readable returns the parts of a range that may be read.
  readable(start, end) {
    return this.read.map(([s, e]) => [s > start ? s : start, e < end ? e : end]).filter(([s, e]) => s < e);
  }

  mayWrite(key) { return this.write.some(([start, end]) => start <= key && key < end); }
}
