// The address says what is shown. KEY and PREFIX are bytes, percent-encoded once, and ID is a lease's, in hex.
//
//   #/overview
//   #/keys                     #/keys?prefix=PREFIX   #/keys?prefix=PREFIX&view=watch
//   #/keys/KEY                 #/keys/KEY?view=history
//   #/timeline?prefix=PREFIX   #/timeline?key=KEY
//   #/leases                   #/leases/ID
//   #/users                    #/users?key=KEY   (who can read or write it)
//   #/usage                    #/usage?prefix=PREFIX
//   #/backups
//   #/upgrade

import {type Bytes, fromText, hexByte} from '../lib/bytes';
import {type Int64, leaseID} from '../lib/format';
import {Store} from '../lib/store';
import {mayDiscard} from '../lib/unsaved';

export interface Route {
  page: string;
  /** What follows the page's name, or ''. */
  subject: Bytes;
  params: ReadonlyMap<string, Bytes>;
}

export interface PageProps {
  route: Route;
}

const encode = (bytes: Bytes) => bytes.replace(/[^\w.~-]/g, c => `%${hexByte(c).toUpperCase()}`);
const decode = (text: string): Bytes =>
  fromText(text).replace(/%([0-9a-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));

/** link builds an address. It leaves out parameters that are empty. */
export function link(page: string, subject: Bytes = '', params: Record<string, Bytes | undefined> = {}): string {
  const query = Object.entries(params).flatMap(([name, value]) => (value ? `${name}=${encode(value)}` : []));
  return `#/${page}${subject && `/${encode(subject)}`}${query.length ? `?${query.join('&')}` : ''}`;
}

export const keyLink = (key: Bytes) => link('keys', key);
export const historyLink = (key: Bytes) => link('keys', key, {view: 'history'});
export const prefixLink = (prefix: Bytes) => link('keys', '', {prefix});
export const timelineLink = (of: {key: Bytes} | {prefix: Bytes}) => link('timeline', '', of);
export const leaseLink = (id: Int64) => link('leases', leaseID(id));
export const accessLink = (key: Bytes) => link('users', '', {key});

function parse(hash: string): Route {
  const [, page = '', subject = '', query = ''] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/.exec(hash) ?? [];
  const pairs = [...query.matchAll(/([^&=]+)=([^&]*)/g)].map(([, name = '', value = '']) => [name, decode(value)] as const);
  return {page, subject: decode(subject), params: new Map(pairs)};
}

let shown = location.hash;
export const route = new Store(parse(shown));

/** go follows a link. With replace, the browser's Back skips the present address. */
export function go(to: string, {replace = false} = {}) {
  if (replace) location.replace(to);
  else location.assign(to);
}

addEventListener('hashchange', async () => {
  const wanted = location.hash;
  if (wanted === shown) return;
  if (await mayDiscard()) {
    shown = wanted;
    route.set(parse(shown));
  }
  if (location.hash !== shown) history.replaceState(null, '', shown || '#');
});
