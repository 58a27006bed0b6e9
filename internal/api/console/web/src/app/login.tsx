import {useLayoutEffect, useRef, useState} from 'preact/hooks';
import {type Credentials, read, write} from '../api/client';
import {asFailure, type Failure} from '../api/failure';
import {session} from '../api/session';
import {plain} from '../lib/bytes';
import {useAction, usePoll} from '../lib/load';
import {useStore} from '../lib/store';
import {Status} from '../pages/overview';
import {Button} from '../ui/controls';
import {Notice, Problem, Shown} from '../ui/notice';

/** logOut ends the token in the cluster. The page forgets it at once, whatever comes of that. */
export async function logOut() {
  const ending = write('quoin/logout', {}, undefined);
  session.set({needed: true});
  const tell = (notice: string) => session.value.needed && session.set({needed: true, notice});
  try {
    if ((await ending).replicated) return;
    tell(
      'You are logged out. The cluster is below level 3, so a member that is cut off or runs an older version may still accept the token.',
    );
  } catch (error) {
    const {kind, said, message} = asFailure(error);
    if (kind === 'login' || said.includes('authentication is not enabled')) return;
    tell(`The logout was not confirmed, so the token may stay good until it expires. ${message}`);
  }
}

const waitingPause = 3000;
const lacksQuorum = ({kind}: Failure) => kind === 'no-leader' || kind === 'unavailable';

async function logIn(credentials: Credentials, signal?: AbortSignal) {
  try {
    const {token} = await read('auth/authenticate', credentials, {signal});
    session.set({user: credentials.name, token});
  } catch (error) {
    if (!asFailure(error).said.includes('authentication is not enabled')) throw error;
    session.set({});
  }
}

interface Waiting {
  credentials: Credentials;
  failure: Failure;
}

/** WithoutQuorum shows the cluster's status, which is needed most just now, and logs in as soon as it can. */
function WithoutQuorum({credentials, failure, onBack}: Waiting & {onBack(refusal?: Failure): void}) {
  const status = usePoll(
    async signal => {
      const cluster = await read('quoin/status', {}, {signal, credentials});
      if (cluster.leader) await logIn(credentials, signal).catch(error => lacksQuorum(asFailure(error)) || Promise.reject(error));
      return cluster;
    },
    waitingPause,
    [],
  );
  // A wrong password is not sent again and again.
  useLayoutEffect(() => void (status.failure?.passing === false && onBack(status.failure)), [status.failure]);
  return (
    <div class="overview">
      <Notice kind="bad">
        <strong>You cannot be logged in now.</strong> {plain(failure.message)} The page keeps trying.{' '}
        <Button onClick={() => onBack()}>Back</Button>
      </Notice>
      <Shown of={status}>{cluster => <Status cluster={cluster} stale={Boolean(status.failure)} />}</Shown>
    </div>
  );
}

export function Login() {
  const {user, notice} = useStore(session);
  const [name, setName] = useState(user ?? '');
  const [password, setPassword] = useState('');
  const [waiting, setWaiting] = useState<Waiting>();
  const first = useRef<HTMLInputElement>(null);
  const action = useAction();
  useLayoutEffect(() => first.current?.focus(), [waiting]);

  const submit = (event: Event) => {
    event.preventDefault();
    action.run(async () => {
      const credentials = {name, password};
      try {
        await logIn(credentials);
      } catch (error) {
        const failure = asFailure(error);
        if (!lacksQuorum(failure)) throw failure;
        setWaiting({credentials, failure});
      }
    });
  };
  const back = (refusal?: Failure) => {
    setWaiting(undefined);
    if (refusal) action.run(() => Promise.reject(refusal));
  };
  if (waiting) return <WithoutQuorum {...waiting} onBack={back} />;
  return (
    <form class="card login" onSubmit={submit}>
      <h1>Log in</h1>
      {notice && <Notice kind="warn">{notice}</Notice>}
      <label>
        User
        <input
          ref={first}
          name="name"
          autocomplete="username"
          required
          value={name}
          onInput={e => setName(e.currentTarget.value)}
        />
      </label>
      <label>
        Password
        <input
          name="password"
          type="password"
          value={password}
          autocomplete="current-password"
          onInput={e => setPassword(e.currentTarget.value)}
        />
      </label>
      <Problem failure={action.failure} />
      <button type="submit" class="primary" aria-disabled={action.busy}>
        {action.busy ? 'Logging in…' : 'Log in'}
      </button>
    </form>
  );
}
