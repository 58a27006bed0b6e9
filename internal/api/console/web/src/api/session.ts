// Who has logged in. The token lives as long as the tab, and is no cookie, so no other site's request can carry it.

import {Store} from '../lib/store';
import type {Failure} from './failure';

export interface Session {
  /** Absent while auth is off. */
  user?: string;
  token?: string;
  /** The cluster wants a login first. */
  needed?: boolean;
  /** Why the last one ended. */
  notice?: string;
}

export const session = new Store<Session>({
  user: sessionStorage.getItem('user') ?? undefined,
  token: sessionStorage.getItem('token') ?? undefined,
});

session.listen(({user, token}) => {
  sessionStorage.removeItem('user');
  sessionStorage.removeItem('token');
  if (!user || !token) return;
  sessionStorage.setItem('user', user);
  sessionStorage.setItem('token', token);
});

/** noteRefusal asks for a login if a call with this token has shown that one is needed. */
export function noteRefusal(failure: Failure, token: string | undefined) {
  const now = session.value;
  if (failure.kind !== 'login' || now.needed || now.token !== token) return;
  session.set({needed: true, user: now.user, notice: token && failure.message});
}
