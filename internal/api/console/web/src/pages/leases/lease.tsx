import {read} from '../../api/client';
import {asFailure} from '../../api/failure';
import type {Empty} from '../../api/routes';
import {type Bytes, fromWire, type Wire} from '../../lib/bytes';
import {duration, type Int64, number} from '../../lib/format';
import {useNow} from '../../lib/time';

declare module '../../api/routes' {
  interface Calls {
    'lease/leases': [Empty, {leases?: {ID: Int64}[]}];
    'lease/timetolive': [{ID: Int64; keys?: boolean}, {TTL?: Int64; grantedTTL?: Int64; keys?: Wire[]}];
    'lease/revoke': [{ID: Int64}, Empty];
  }
}

export interface Lease {
  id: Int64;
  grantedSeconds: number;
  /** When it expires unless it is renewed, by Date.now. */
  ends: number;
  /** In order. Absent if the user may not read them all. */
  keys?: Bytes[];
}

/** getLease returns null for one that has ended, or never was. */
export async function getLease(id: Int64, signal?: AbortSignal): Promise<Lease | null> {
  const ask = (keys: boolean) => read('lease/timetolive', {ID: id, keys}, {signal});
  const whole = await ask(true).catch(error => (asFailure(error).kind === 'denied' ? null : Promise.reject(error)));
  const {TTL, grantedTTL} = whole ?? (await ask(false));
  if (number(TTL) < 0) return null;
  const keys = whole ? (whole.keys ?? []).map(fromWire).sort() : undefined;
  return {id, grantedSeconds: number(grantedTTL), ends: Date.now() + 1000 * number(TTL), keys};
}

export function TimeLeft({lease}: {lease: Lease}) {
  const left = Math.max(0, (lease.ends - useNow()) / 1000);
  return (
    <span class="row countdown">
      <progress value={left} max={lease.grantedSeconds} aria-hidden="true" />
      {duration(left)}
    </span>
  );
}
