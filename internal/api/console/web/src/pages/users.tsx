// Users and roles: all of them for root, and their own for anyone else.

import {useState} from 'preact/hooks';
import {read} from '../api/client';
import {session} from '../api/session';
import type {PageProps} from '../app/router';
import {usePoll} from '../lib/load';
import {Notice, Shown} from '../ui/notice';
import {AccessCard} from './users/access';
import {type Question, Roles, Users} from './users/lists';
import './users/users.css';

const pause = 5000;

async function load(signal: AbortSignal) {
  const {user} = session.value;
  const own = user && ((await read('auth/user/get', {name: user}, {signal})).roles ?? []);
  if (own && !own.includes('root')) return {root: false, enabled: true, users: [user], roles: own};
  const {users = []} = await read('auth/user/list', {}, {signal});
  const {roles = []} = await read('auth/role/list', {}, {signal});
  const {enabled} = await read('auth/status', {}, {signal});
  return {root: true, enabled, users, roles: [...new Set(['root', ...roles])]};
}

export function UsersPage({route}: PageProps) {
  const loaded = usePoll(load, pause, []);
  const [question, setQuestion] = useState<{draw: Question}>();
  const [done, setDone] = useState('');
  const [round, setRound] = useState(0);
  const key = route.params.get('key') ?? '';
  const ask = (draw: Question) => {
    setDone('');
    setQuestion({draw});
  };
  // An outcome that is unknown closes the dialog too.
  const onClose = () => {
    setQuestion(undefined);
    setRound(n => n + 1);
    loaded.reload();
  };
  return (
    <>
      {done && <Notice kind="good">{done}</Notice>}
      <Shown of={loaded}>
        {({root, enabled, users, roles}) => (
          <>
            {!enabled && (
              <Notice kind="warn">
                Auth is off, so every client may do everything. <code>quoin auth enable</code> turns it on, once the user root has
                the role root.
              </Notice>
            )}
            {root && <AccessCard name={key} round={round} />}
            {!root && key && (
              <Notice kind="plain">Only root is told who can read or write a key. These are your own rights.</Notice>
            )}
            <Users enabled={enabled} users={users} roles={roles} round={round} ask={root ? ask : undefined} />
            <Roles users={users} roles={roles} round={round} ask={root ? ask : undefined} />
          </>
        )}
      </Shown>
      {question?.draw({onDone: setDone, onClose})}
    </>
  );
}
