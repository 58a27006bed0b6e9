// What the user may see and change. The server decides; the page asks only so as not to run into refusals.

import {type Bytes, END, fromWire, keyRange, type Range} from '../lib/bytes';
import {useLoad} from '../lib/load';
import {useStore} from '../lib/store';
import {read} from './client';
import type {Permission} from './routes';
import {session} from './session';

export function permissionRange({key, range_end}: Permission): Range {
  const [start, end] = [fromWire(key), fromWire(range_end)];
  return end === '' ? keyRange(start) : [start === '\0' ? '' : start, end === '\0' ? END : end];
}

/** union returns sorted ranges that do not touch. */
function union(ranges: Range[]): Range[] {
  const merged: [Bytes, Bytes][] = [];
  for (const [start, end] of ranges.toSorted(([a], [b]) => (a < b ? -1 : 1))) {
    const last = merged.at(-1);
    if (!last || last[1] < start) merged.push([start, end]);
    else if (last[1] < end) last[1] = end;
  }
  return merged;
}

export class Rights {
  constructor(
    readonly read: Range[],
    readonly write: Range[],
    /** Also true while auth is off. */
    readonly root: boolean,
  ) {}

  /** readable returns the parts of a range that may be read. */
  readable([start, end]: Range): Range[] {
    return this.read.map(([s, e]): Range => [s > start ? s : start, e < end ? e : end]).filter(([s, e]) => s < e);
  }

  /** mayWrite tells whether all of a range may be written. */
  mayWrite([start, end]: Range): boolean {
    return this.write.some(([s, e]) => s <= start && end <= e);
  }
}

async function loadRights(user: string | undefined, signal: AbortSignal): Promise<Rights> {
  const everything = new Rights([['', END]], [['', END]], true);
  if (!user) return everything;
  const {roles = []} = await read('auth/user/get', {name: user}, {signal});
  if (roles.includes('root')) return everything;
  const replies = await Promise.all(roles.map(role => read('auth/role/get', {role}, {signal})));
  const permissions = replies.flatMap(reply => reply.perm ?? []);
  const without = (type: string) => union(permissions.filter(p => (p.permType ?? 'READ') !== type).map(permissionRange));
  return new Rights(without('WRITE'), without('READ'), false);
}

export function useRights() {
  const {user} = useStore(session);
  return useLoad(signal => loadRights(user, signal), [user]);
}
