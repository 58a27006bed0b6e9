// The JSON gateway, called with the token of whoever has logged in.

import {toWire} from './bytes.js';

const unauthenticated = 16;

// The token lives as long as the tab, and is no cookie, so no other site's request can carry it.
export const session = {
  get user() { return sessionStorage.getItem('user'); },
  get token() { return sessionStorage.getItem('token'); },
  begin(user, token) {
    sessionStorage.setItem('user', user);
    sessionStorage.setItem('token', token);
  },
  end() {
    sessionStorage.clear();
    dispatchEvent(new Event('sessionchange'));
  },
};

function failure({code, message}) {
  if (code === unauthenticated && session.token || message.includes('user name is empty')) session.end();
  return new Error(message);
}

async function post(path, body, signal) {
  const headers = session.token ? {Authorization: session.token} : {};
  let response;
  try {
    response = await fetch(`v3/${path}`, {method: 'POST', headers, body, signal});
  } catch (error) {
    throw error.name === 'AbortError' ? error : new Error('This member cannot be reached.');
  }
  if (response.ok) return response;
  if (response.headers.get('Content-Type') !== 'application/json') throw new Error(await response.text());
  const reply = await response.json();
  throw failure(reply.message ? reply : reply.error);
}

/**
 * logOut ends the token in the cluster. The page forgets it at once, whatever comes of that.
 * @returns {Promise<void>} It fails with what the user must know if the token may still be good somewhere.
 */
export async function logOut() {
  const ending = call('quoin/logout', {});
  session.end();
  /** @type {{replicated?: boolean}} */
  let reply;
  try {
    reply = await ending;
  } catch (error) {
    const cause = error instanceof Error ? error.message : String(error);
    if (/invalid auth token|authentication is not enabled/.test(cause)) return;
    throw new Error(`The logout was not confirmed, so the token may stay good until it expires: ${cause}`);
  }
  if (!reply.replicated) {
    throw new Error('You are logged out. The cluster is below level 3, so a member that is cut off or runs an older version may still accept the token.');
  }
}

export async function call(path, request, signal) {
  return (await post(path, JSON.stringify(request), signal)).json();
}

export const getKey = (key, revision, signal) => call('kv/range', {key: toWire(key), revision}, signal);

// Compacted is thrown by a watch that asks for what is gone.
export class Compacted extends Error {
  constructor(revision) {
    super('The watch fell behind a compaction.');
    this.revision = revision;
  }
}

// watch yields each reply of one stream with these watches, and ends only by throwing.
export async function* watch(creations, signal) {
  const response = await post('watch', creations.map(c => JSON.stringify({create_request: c})).join('\n'), signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let rest = ''; ;) {
      const {value, done} = await reader.read();
      if (done) throw new Error('The member has ended the watch.');
      const lines = value.split('\n');
      lines[0] = rest + lines[0];
      rest = lines.pop();
      for (const {result, error} of lines.map(line => JSON.parse(line))) {
        if (error) throw failure(error);
        if (result.compact_revision) throw new Compacted(result.compact_revision);
        if (result.canceled) throw new Error(result.cancel_reason ?? 'The watch was canceled.');
        yield result;
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}
