// What can go wrong with a call, in words.

export type Kind =
  | 'unreachable' // no connection
  | 'silent' // no answer in time
  | 'no-leader'
  | 'unavailable' // the member answers that it cannot serve now
  | 'unknown-outcome' // a write was sent, and may have been made
  | 'login'
  | 'denied'
  | 'compacted'
  | 'unsupported' // the member is too old for the call
  | 'refused';

/** A Failure's message is a sentence for the user. */
export class Failure extends Error {
  constructor(
    readonly kind: Kind,
    message: string,
    /** The server's own text, if it gave one. */
    readonly said = '',
  ) {
    super(message);
  }

  /** The same call may succeed later. */
  get passing(): boolean {
    return ['unreachable', 'silent', 'no-leader', 'unavailable', 'login'].includes(this.kind);
  }
}

export const asFailure = (error: unknown): Failure =>
  error instanceof Failure ? error : new Failure('refused', error instanceof Error ? error.message : String(error));

export const unreachable = () => new Failure('unreachable', 'This member cannot be reached.');
export const noSocket = () => new Failure('unreachable', 'No WebSocket can be opened to this member.');
export const silent = () => new Failure('silent', 'This member does not answer.');
export const denied = () => new Failure('denied', 'Your user has no permission for this.');
export const noLeader = () =>
  new Failure('no-leader', 'This member has no leader: the cluster has lost its quorum, or the member is cut off from it.');
export const unknownOutcome = (why: string) =>
  new Failure('unknown-outcome', `The outcome is unknown: the change was sent, and may have been made or may yet be. ${why}`);

/** afterDoubt words the failure of a try that came after one whose outcome is unknown. */
export const afterDoubt = ({message, said}: Failure) =>
  new Failure(
    'unknown-outcome',
    `The outcome of an earlier try is still unknown: it may have been made, or may yet be. This try: ${message}`,
    said,
  );

/** Status is gRPC's. */
export interface Status {
  code?: number;
  message: string;
}

const code = {canceled: 1, deadlineExceeded: 4, unimplemented: 12, internal: 13, unavailable: 14};

const known: [RegExp, Kind, string][] = [
  [/user name is empty/, 'login', 'The cluster asks for a login.'],
  [/invalid auth token/, 'login', 'Your login has ended: it has expired, or your password or your user was changed.'],
  [/revision of auth store is old/, 'login', 'Your login has ended, because users, passwords or roles were changed since.'],
  [/authentication failed/, 'refused', 'The user name or the password is wrong.'],
  [/required revision has been compacted/, 'compacted', 'That revision has been compacted.'],
  [/request is too large|larger than max/, 'refused', 'This is larger than the member takes in one request.'],
  [/database space exceeded/, 'refused', 'The store is full, and takes only deletions. The overview says what to do.'],
  [/request timed out|deadline exceeded/, 'unavailable', 'The cluster did not answer in time. It may have lost its quorum.'],
  [/server stopped/, 'unavailable', 'This member is stopping.'],
  [/^Not Found$/, 'unsupported', 'This member runs a version that cannot do this.'],
];

/** fromStatus words the server's refusal. A watch gives its own as text, with gRPC's wrapping. */
export function fromStatus(status: Status): Failure {
  const said = status.message.replace(/^rpc error: code = \w+ desc = /, '');
  if (said === 'etcdserver: permission denied') return new Failure('denied', denied().message, said);
  if (said === 'etcdserver: no leader') return new Failure('no-leader', noLeader().message, said);
  const [, kind, words] = known.find(([pattern]) => pattern.test(said)) ?? [];
  if (kind && words) return new Failure(kind, words, said);
  const sentence = said.replace(/^(?:etcdserver: |quoin: )?(?:mvcc: )?(.)/, (_, first: string) => first.toUpperCase());
  const other = status.code === code.unavailable ? 'unavailable' : status.code === code.unimplemented ? 'unsupported' : 'refused';
  return new Failure(other, /[.?]$/.test(sentence) ? sentence : `${sentence}.`, said);
}

/** leavesDoubt tells whether a write that ended so may have been made all the same. */
export const leavesDoubt = (status: Status) =>
  [code.canceled, code.deadlineExceeded, code.internal, code.unavailable].includes(status.code ?? 0) &&
  status.message !== 'etcdserver: no leader';
