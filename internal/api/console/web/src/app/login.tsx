import {useLayoutEffect, useRef, useState} from 'preact/hooks';
import {read, write} from '../api/client';
import {asFailure} from '../api/failure';
import {session} from '../api/session';
import {useAction} from '../lib/load';
import {useStore} from '../lib/store';
import {Notice, Problem} from '../ui/notice';

/** logOut ends the token in the cluster. The page forgets it at once, whatever comes of that. */
export async function logOut() {
  const ending = write('quoin/logout', {});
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

export function Login() {
  const {user, notice} = useStore(session);
  const [name, setName] = useState(user ?? '');
  const [password, setPassword] = useState('');
  const first = useRef<HTMLInputElement>(null);
  const action = useAction();
  useLayoutEffect(() => first.current?.focus(), []);

  const submit = (event: Event) => {
    event.preventDefault();
    action.run(async () => {
      try {
        const {token} = await read('auth/authenticate', {name, password});
        session.set({user: name, token});
      } catch (error) {
        if (!asFailure(error).said.includes('authentication is not enabled')) throw error;
        session.set({});
      }
    });
  };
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
