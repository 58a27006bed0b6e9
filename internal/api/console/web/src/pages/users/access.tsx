import {useLayoutEffect, useState} from 'preact/hooks';
import {read} from '../../api/client';
import {accessLink, go} from '../../app/router';
import {type Bytes, plain, toWire} from '../../lib/bytes';
import {usePoll} from '../../lib/load';
import {parseKey, spellKey} from '../../lib/typed';
import {Empty} from '../../ui/controls';
import {Field, Search} from '../../ui/fields';
import {Notice, Shown} from '../../ui/notice';
import {usePage} from '../../ui/pager';
import {Key} from '../../ui/span';
import {Table} from '../../ui/table';
import type {Access} from './api';

const pause = 5000;
const pageUsers = 20;

/** AccessCard asks again whenever round changes. */
export function AccessCard({name, round}: {name: Bytes; round: number}) {
  const [text, setText] = useState(spellKey(name));
  useLayoutEffect(() => setText(spellKey(name)), [name]);
  const load = async (signal: AbortSignal) => (name ? read('quoin/console/access', {key: toWire(name)}, {signal}) : undefined);
  const access = usePoll(load, pause, [name, round]);
  return (
    <section class="card" aria-label="Access">
      <Search action="Check" onSubmit={() => go(accessLink(parseKey(text)))}>
        <Field
          label="Who can read or write a key?"
          name="key"
          value={text}
          onChange={setText}
          placeholder="a key, which need not exist"
        />
      </Search>
      {name && <Shown of={access}>{access => access && <Users name={name} access={access} />}</Shown>}
    </section>
  );
}

function Users({name, access: {auth_enabled, users = []}}: {name: Bytes; access: Access}) {
  const [page, pager] = usePage(users, pageUsers);
  const by = (roles?: string[]) =>
    roles ? <span class="name">yes, by {plain(roles.join(', '))}</span> : <span class="muted">no</span>;
  return (
    <>
      <p class="prose">
        <span>
          Access to <Key name={name} />
        </span>
      </p>
      {!auth_enabled && <Notice kind="warn">Anybody can, as auth is off. With it on, these users could.</Notice>}
      {users.length === 0 ? (
        <Empty>No user has a right to it.</Empty>
      ) : (
        <Table
          rows={page}
          rowKey={user => user.name}
          columns={[
            {title: 'User', cell: user => <strong class="name">{plain(user.name)}</strong>},
            {title: 'Reads', cell: user => by(user.read_by)},
            {title: 'Writes', cell: user => by(user.write_by)},
          ]}
        />
      )}
      {pager}
    </>
  );
}
