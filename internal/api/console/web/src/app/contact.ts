// Whether the member that serves the page still answers, and has a leader. All that is shown depends on it.

import {read} from '../api/client';
import {asFailure, type Failure, noLeader} from '../api/failure';
import {Store} from '../lib/store';
import {sleep, visible} from '../lib/time';

const pause = 1500;
const deadline = 3500;
const beatsPerMemberList = 10;

export interface Contact {
  /** When the member last answered and had a leader, by Date.now. */
  at?: number;
  /** Why it has not since. */
  failure?: Failure;
  /** The tab has been hidden, and nothing has been asked since. */
  dormant?: boolean;
}

/** isGone tells a member that says nothing from one that answers, but cannot serve. */
export const isGone = (failure: Failure | undefined) => failure?.kind === 'silent' || failure?.kind === 'unreachable';

export interface OtherMember {
  name: string;
  urls: string[];
}

export const contact = new Store<Contact>({});

/** whenGone tells if the member misses two calls in a row, which takes 10 s at most. It returns the function that stops it. */
export function whenGone(tell: (why: Failure) => void): () => void {
  let last = contact.value.failure;
  let missed = 0;
  return contact.listen(({failure}) => {
    if (failure === last) return;
    last = failure;
    missed = isGone(failure) ? missed + 1 : 0;
    if (failure && missed >= 2) tell(failure);
  });
}

/** The other members, as last heard of. */
export const others = new Store<OtherMember[]>([]);

async function listOthers(own: string | undefined, signal: AbortSignal) {
  const {members = []} = await read('cluster/member/list', {}, {signal, deadline});
  others.set(
    members
      .filter(m => m.ID !== own)
      .map(m => ({name: m.name ?? '', urls: m.clientURLs ?? []}))
      .sort((a, b) => a.name.localeCompare(b.name)),
  );
}

/** keepContact asks the member, until the signal is aborted. */
export async function keepContact(signal: AbortSignal) {
  for (let beat = 0; !signal.aborted; ) {
    try {
      const {header, leader} = await read('maintenance/status', {}, {signal, deadline});
      // Some states refuse the list, and the last one will do then.
      if (beat++ % beatsPerMemberList === 0) await listOthers(header.member_id, signal).catch(() => {});
      if (!leader) throw noLeader();
      contact.set({at: Date.now()});
    } catch (error) {
      if (signal.aborted) return;
      const failure = asFailure(error);
      if (failure.kind !== 'login') contact.set({at: contact.value.at, failure});
    }
    await sleep(pause, signal);
    if (document.hidden) contact.set({...contact.value, dormant: true});
    await visible(signal);
  }
}
