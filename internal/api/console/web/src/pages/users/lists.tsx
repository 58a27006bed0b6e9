import type {ComponentChildren} from 'preact';
import {useEffect, useState} from 'preact/hooks';
import {read} from '../../api/client';
import {asFailure} from '../../api/failure';
import {permissionRange} from '../../api/rights';
import type {Permission} from '../../api/routes';
import {plain, prefixRange, wireRange} from '../../lib/bytes';
import {useEach} from '../../lib/turns';
import {Badge, Button, Card, Empty} from '../../ui/controls';
import {Shown} from '../../ui/notice';
import {usePage} from '../../ui/pager';
import {Span} from '../../ui/span';
import {Table} from '../../ui/table';
import {rightName} from './api';
import {
  AddRole,
  AddUser,
  DeleteRole,
  DeleteUser,
  type Ending,
  GrantPermission,
  GrantRole,
  RevokePermission,
  RevokeRole,
  SetPassword,
} from './dialogs';

const pause = 5000;
const pageNames = 20;

export type Question = (ending: Ending) => ComponentChildren;

interface Props {
  users: string[];
  roles: string[];
  /** It changes after each question, whatever its outcome. */
  round: number;
  /** Only root has it. */
  ask?(question: Question): void;
}

interface ListProps<T> {
  title: string;
  names: string[];
  round: number;
  add?: ComponentChildren;
  get(name: string, signal: AbortSignal): Promise<T[]>;
  heading: string;
  item(name: string, item: T): ComponentChildren;
  actions?(name: string, items: T[]): ComponentChildren;
}

function List<T>({title, names, round, add, get, heading, item, actions}: ListProps<T>) {
  const [filter, setFilter] = useState('');
  const matching = names.filter(name => name.toLowerCase().includes(filter.trim().toLowerCase()));
  const [page, pager] = usePage(matching, pageNames);
  // One may have been deleted since it was listed.
  const gone = (error: unknown) => (/name not found/.test(asFailure(error).said) ? null : Promise.reject(error));
  const loaded = useEach(page, (name, signal) => get(name, signal).catch(gone), pause);
  useEffect(() => void (round && loaded.reload()), [round]);
  const items = (name: string) => {
    const all = loaded.data?.get(name);
    if (!all?.length) return <span class="muted">{all ? 'none' : all === null ? 'deleted' : '…'}</span>;
    return <div class="stack">{all.map(one => item(name, one))}</div>;
  };
  const buttons = (name: string) => {
    const all = loaded.data?.get(name);
    return all && actions?.(name, all);
  };
  const finder = (names.length > pageNames || filter) && (
    <input
      class="filter"
      aria-label={`Filter the ${title.toLowerCase()}`}
      placeholder="Filter"
      value={filter}
      onInput={event => setFilter(event.currentTarget.value)}
    />
  );
  return (
    <Card title={title} actions={[finder, add]}>
      <Shown of={loaded}>
        {() =>
          page.length === 0 ? (
            <Empty>There are none.</Empty>
          ) : (
            <Table
              rows={page}
              rowKey={name => name}
              columns={[
                {title: 'Name', cell: name => <strong class="name">{plain(name)}</strong>},
                {title: heading, cell: items},
                ...(actions ? [{title: 'Actions', number: true, cell: buttons}] : []),
              ]}
            />
          )
        }
      </Shown>
      {pager}
    </Card>
  );
}

/** asker returns what makes a row's small buttons. Each is named with its subject, for whoever cannot see the row. */
const asker = (ask: Props['ask']) => (label: string, subject: string, question: Question) =>
  ask && (
    <Button class="small" aria-label={`${label}: ${plain(subject)}`} onClick={() => ask(question)}>
      {label}…
    </Button>
  );

export function Users({users, roles, round, ask, enabled}: Props & {enabled?: boolean}) {
  // While auth is on, the user root must exist and have the role root.
  const needed = (name: string) => enabled && name === 'root';
  const button = asker(ask);
  const actions = (name: string, held: string[]) => (
    <div class="row actions">
      {button('Grant a role', name, ending => (
        <GrantRole user={name} roles={roles.filter(role => !held.includes(role))} {...ending} />
      ))}
      {button('Set the password', name, ending => (
        <SetPassword name={name} {...ending} />
      ))}
      {!needed(name) && button('Delete', name, ending => <DeleteUser name={name} {...ending} />)}
    </div>
  );
  return (
    <List
      title={ask ? 'Users' : 'You'}
      names={users}
      round={round}
      add={ask && <Button onClick={() => ask(ending => <AddUser {...ending} />)}>Add a user…</Button>}
      get={async (name, signal) => (await read('auth/user/get', {name}, {signal})).roles ?? []}
      heading="Roles"
      item={(name, role) => (
        <span key={role} class="row">
          <Badge kind={role === 'root' ? 'accent' : 'plain'}>{plain(role)}</Badge>
          {!(needed(name) && role === 'root') &&
            button('Revoke', `${role} from ${name}`, ending => <RevokeRole name={name} role={role} {...ending} />)}
        </span>
      )}
      actions={ask && actions}
    />
  );
}

const everything: Permission = {permType: 'READWRITE', ...wireRange(prefixRange(''))};

export function Roles({roles, round, ask}: Props) {
  const button = asker(ask);
  const actions = (role: string, held: Permission[]) =>
    role !== 'root' && (
      <div class="row actions">
        {button('Grant a permission', role, ending => (
          <GrantPermission role={role} held={held} {...ending} />
        ))}
        {button('Delete', role, ending => (
          <DeleteRole role={role} {...ending} />
        ))}
      </div>
    );
  return (
    <List
      title={ask ? 'Roles' : 'Your roles'}
      names={roles}
      round={round}
      add={ask && <Button onClick={() => ask(ending => <AddRole {...ending} />)}>Add a role…</Button>}
      // The root role can be held without ever being created.
      get={async (role, signal) =>
        role === 'root' ? [everything] : ((await read('auth/role/get', {role}, {signal})).perm ?? [])
      }
      heading="Permissions"
      item={(role, permission) => (
        <span key={`${permission.key} ${permission.range_end}`}>
          <Badge kind={permission.permType ? 'accent' : 'plain'}>{rightName(permission)}</Badge>{' '}
          <Span range={permissionRange(permission)} />{' '}
          {role !== 'root' &&
            button('Revoke', `${rightName(permission)} from ${role}`, ending => (
              <RevokePermission role={role} permission={permission} {...ending} />
            ))}
        </span>
      )}
      actions={ask && actions}
    />
  );
}
