// The JSON gateway, called with the token of whoever has logged in.
//
// Over HTTP/1 a browser gives all its tabs six connections to a host, and queues the rest out of sight. So only short
// reads use them, and all else has a WebSocket of its own. That also tells whether a write was sent.

import {fromText, toWire} from '../lib/bytes';
import {asFailure, Failure, fromStatus, leavesDoubt, noSocket, type Status, silent, unknownOutcome, unreachable} from './failure';
import type {Calls, Streams} from './routes';
import {noteRefusal, session} from './session';

const readDeadline = 10_000;
const writeDeadline = 10_000;
const connectDeadline = 5000;

// These are served with no leader. Other reads ask to be refused at once then, and not after a timeout.
const leaderless = /^(maintenance\/status|cluster\/member\/list|quoin\/(status|console\/(charts|limits|backups)))$/;

export interface Options {
  signal?: AbortSignal;
  /** How many milliseconds to wait for a reply. */
  deadline?: number;
}

export interface Credentials {
  name: string;
  password: string;
}

interface ReadOptions extends Options {
  /** With no quorum there is no login, but quoin/status takes a password with the call. */
  credentials?: Credentials;
}

function identify(token: string | undefined, credentials: Credentials | undefined): Record<string, string> {
  if (!credentials) return token ? {Authorization: token} : {};
  const [name, password] = [toWire(fromText(credentials.name)), toWire(fromText(credentials.password))];
  return {'Grpc-Metadata-Quoin-User-Bin': name, 'Grpc-Metadata-Quoin-Password-Bin': password};
}

function refusal(status: Status, token: string | undefined): Failure {
  const failure = fromStatus(status);
  noteRefusal(failure, token);
  return failure;
}

/** read makes a short call that changes nothing. */
export async function read<P extends keyof Calls>(
  path: P,
  request: Calls[P][0],
  options: ReadOptions = {},
): Promise<Calls[P][1]> {
  const {token, needed} = session.value;
  // Each refusal is a line in the audit log.
  if (needed && !options.credentials && path !== 'auth/authenticate') throw new Failure('login', 'You are not logged in.');
  const late = AbortSignal.timeout(options.deadline ?? readDeadline);
  let response: Response;
  let body: string;
  try {
    response = await fetch(`v3/${path}`, {
      method: 'POST',
      headers: {...identify(token, options.credentials), ...(!leaderless.test(path) && {'Grpc-Metadata-Hasleader': 'true'})},
      body: JSON.stringify(request),
      signal: options.signal ? AbortSignal.any([options.signal, late]) : late,
    });
    body = await response.text();
  } catch {
    options.signal?.throwIfAborted();
    throw late.aborted ? silent() : unreachable();
  }
  if (response.ok) return JSON.parse(body);
  if (response.headers.get('Content-Type') === 'application/json') throw refusal(JSON.parse(body), token);
  // A proxy answers so for a member that is gone.
  throw response.status >= 502 ? unreachable() : new Failure('refused', body);
}

export interface StreamOptions extends Options {
  /** The call changes something, so an end without a clear answer is an unknown outcome. */
  writes?: boolean;
}

type Requests<T> = Iterable<T> | AsyncIterable<T>;

/** exchange yields a socket's messages until the member closes it in good order. */
async function* exchange(path: string, requests: Requests<object>, {signal, deadline, writes}: StreamOptions) {
  signal?.throwIfAborted();
  const {token} = session.value;
  const url = new URL(`v3/${path}`, location.href);
  url.protocol = url.protocol.replace('http', 'ws');
  const socket = new WebSocket(url, token ? ['Bearer', token] : []);
  const inbox: string[] = [];
  let end: {error?: unknown} | undefined;
  let sent = false;
  let wake = () => {};
  const finish = (error?: unknown) => {
    end ??= {error};
    socket.close(); // at once, so that a socket which opens late sends nothing
    wake();
  };
  const lost = (failure: Failure) => {
    if (!writes) finish(failure);
    else finish(sent ? unknownOutcome(failure.message) : new Failure(failure.kind, `Nothing was changed. ${failure.message}`));
  };
  let timer = setTimeout(() => lost(silent()), connectDeadline);
  const progress = () => {
    clearTimeout(timer);
    if (deadline) timer = setTimeout(() => lost(silent()), deadline);
  };
  const abort = () => lost(asFailure(signal?.reason));

  signal?.addEventListener('abort', abort);
  socket.onopen = async () => {
    progress();
    try {
      for await (const request of requests) {
        if (end) return;
        socket.send(JSON.stringify(request));
        sent = true;
        progress();
      }
    } catch (error) {
      finish(error);
    }
  };
  socket.onmessage = ({data}: MessageEvent<string>) => {
    inbox.push(data);
    progress();
    wake();
  };
  socket.onclose = ({code}) => (code === 1000 ? finish() : lost(sent ? unreachable() : noSocket()));
  try {
    for (;;) {
      if (!writes) signal?.throwIfAborted();
      const text = inbox.shift();
      if (text !== undefined) {
        const message: {error?: Status | string} = JSON.parse(text);
        if (!message.error) {
          yield message as object;
          continue;
        }
        const status = typeof message.error === 'string' ? (message as Status) : message.error;
        const failure = refusal(status, token);
        throw writes && leavesDoubt(status) ? unknownOutcome(failure.message) : failure;
      }
      if (end?.error) throw end.error;
      if (end) return;
      await new Promise<void>(resolve => {
        wake = resolve;
      });
    }
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', abort);
    finish();
  }
}

async function once(path: string, request: object, options: StreamOptions): Promise<object> {
  for await (const reply of exchange(path, [request], options)) return reply;
  throw options.writes ? unknownOutcome(silent().message) : silent();
}

/** slowRead is read for a call that takes a second or more, such as top. */
export const slowRead = <P extends keyof Calls>(path: P, request: Calls[P][0], options: Options = {}) =>
  once(path, request, {deadline: 6 * readDeadline, ...options}) as Promise<Calls[P][1]>;

/** write makes a call that changes something. Its signal keeps it from being sent, but calls nothing back. */
export const write = <P extends keyof Calls>(path: P, request: Calls[P][0], signal: AbortSignal | undefined) =>
  once(path, request, {signal, deadline: writeDeadline, writes: true}) as Promise<Calls[P][1]>;

/** stream yields the replies to its requests. It has no deadline unless one is given, which then holds for each reply. */
export async function* stream<P extends keyof Streams>(
  path: P,
  requests: Requests<Streams[P][0]>,
  options: StreamOptions = {},
): AsyncGenerator<Streams[P][1]> {
  for await (const message of exchange(path, requests, options)) yield (message as {result: Streams[P][1]}).result;
}
