import type {ComponentChildren} from 'preact';
import {useState} from 'preact/hooks';
import {read, write} from '../../api/client';
import {asFailure} from '../../api/failure';
import {permissionRange} from '../../api/rights';
import type {Permission} from '../../api/routes';
import {session} from '../../api/session';
import {END, keyRange, plain, prefixRange, type Range, toWire, wireRange} from '../../lib/bytes';
import {parseKey} from '../../lib/typed';
import {Choice} from '../../ui/controls';
import {Dialog} from '../../ui/dialog';
import {Check, Field, keyHint} from '../../ui/fields';
import {Notice} from '../../ui/notice';
import {Span} from '../../ui/span';
import {rightName, rightNames} from './api';

export interface Ending {
  /** It is told what was done. */
  onDone(words: string): void;
  onClose(): void;
}

interface ChangeProps extends Ending {
  title: string;
  action: string;
  danger?: boolean;
  done: string;
  make(signal: AbortSignal): Promise<unknown>;
  children: ComponentChildren;
}

function Change({done, make, onDone, title, ...dialog}: ChangeProps) {
  async function submit(signal: AbortSignal) {
    await make(signal);
    onDone(plain(done));
  }
  return <Dialog {...dialog} title={plain(title)} onSubmit={submit} />;
}

const isOwn = (user: string) => user === session.value.user;

function named(typed: string): string {
  if (typed.trim() === '') throw new Error('The name is empty.');
  return typed.trim();
}

function usePassword() {
  const [first, setFirst] = useState('');
  const [second, setSecond] = useState('');
  const fields = (
    <>
      <Field label="Password" name="new-password" password required value={first} onChange={setFirst} />
      <Field label="Password again" name="again" password required value={second} onChange={setSecond} />
    </>
  );
  const password = () => {
    if (first !== second) throw new Error('The two passwords differ.');
    return first;
  };
  return {fields, password};
}

export function AddUser(ending: Ending) {
  const [name, setName] = useState('');
  const [none, setNone] = useState(false);
  const {fields, password} = usePassword();
  const make = async (signal: AbortSignal) =>
    write('auth/user/add', {name: named(name), ...(none ? {options: {no_password: true}} : {password: password()})}, signal);
  return (
    <Change title="Add a user" action="Add" done={`Added the user ${name.trim()}.`} make={make} {...ending}>
      <Field label="Name" name="name" required value={name} onChange={setName} />
      <Check name="no-password" checked={none} onChange={setNone}>
        No password: the user shows a client certificate.
      </Check>
      {!none && fields}
    </Change>
  );
}

export function SetPassword({name, ...ending}: Ending & {name: string}) {
  const {fields, password} = usePassword();
  async function make(signal: AbortSignal) {
    const login = {name, password: password()};
    await write('auth/user/changepw', login, signal);
    // That succeeds, and sets none, for a user who was added without one. Only a login tells.
    const refusal = await read('auth/authenticate', login).then(
      () => '',
      error => asFailure(error).said,
    );
    if (refusal.includes('no password user'))
      throw new Error('This user was added with no password, and cannot be given one. Delete it, and add it again.');
  }
  const done = `Set the password of ${name}${session.value.user ? '' : ', unless it was added with none: auth is off, so that cannot be checked'}.`;
  return (
    <Change title={`Set the password of ${name}`} action="Set" done={done} make={make} {...ending}>
      <p>{isOwn(name) ? 'You will have to log in again, as will every client of this user.' : 'This ends the user’s logins.'}</p>
      {fields}
    </Change>
  );
}

export function DeleteUser({name, ...ending}: Ending & {name: string}) {
  const make = (signal: AbortSignal) => write('auth/user/delete', {name}, signal);
  return (
    <Change title={`Delete the user ${name}?`} action="Delete" danger done={`Deleted the user ${name}.`} make={make} {...ending}>
      <p>Its clients are refused from then on. No key is deleted.</p>
      {isOwn(name) && <Notice kind="warn">This is your own user.</Notice>}
    </Change>
  );
}

export function GrantRole({user, roles, ...ending}: Ending & {user: string; roles: string[]}) {
  const [role, setRole] = useState('');
  const make = (signal: AbortSignal) => write('auth/user/grant', {user, role}, signal);
  return (
    <Change title={`Grant a role to ${user}`} action="Grant" done={`Granted ${role} to ${user}.`} make={make} {...ending}>
      <label>
        Role
        <select name="role" required value={role} onChange={event => setRole(event.currentTarget.value)}>
          <option value="">{roles.length > 0 ? 'Choose one' : 'The user has every role'}</option>
          {roles.map(role => (
            <option key={role} value={role}>
              {plain(role)}
            </option>
          ))}
        </select>
      </label>
      {role === 'root' && <Notice kind="warn">The root role may do everything, and manage users.</Notice>}
    </Change>
  );
}

export function RevokeRole({name, role, ...ending}: Ending & {name: string; role: string}) {
  const make = (signal: AbortSignal) => write('auth/user/revoke', {name, role}, signal);
  return (
    <Change
      title={`Revoke ${role} from ${name}?`}
      action="Revoke"
      danger
      done={`Revoked ${role} from ${name}.`}
      make={make}
      {...ending}
    >
      <p>The user loses what only this role allows, at once.</p>
      {isOwn(name) && role === 'root' && <Notice kind="warn">This is your own user, so you cannot grant it again.</Notice>}
    </Change>
  );
}

export function AddRole(ending: Ending) {
  const [name, setName] = useState('');
  const make = async (signal: AbortSignal) => write('auth/role/add', {name: named(name)}, signal);
  return (
    <Change title="Add a role" action="Add" done={`Added the role ${name.trim()}.`} make={make} {...ending}>
      <Field label="Name" name="name" required value={name} onChange={setName} />
    </Change>
  );
}

export function DeleteRole({role, ...ending}: Ending & {role: string}) {
  const make = (signal: AbortSignal) => write('auth/role/delete', {role}, signal);
  return (
    <Change title={`Delete the role ${role}?`} action="Delete" danger done={`Deleted the role ${role}.`} make={make} {...ending}>
      <p>Every user who has it loses what only this role allows, at once. No key is deleted.</p>
    </Change>
  );
}

const scopes = ['Prefix', 'Key', 'Range', 'Every key'] as const;
const rights = Object.keys(rightNames) as (keyof typeof rightNames)[];

export function GrantPermission({role, held, ...ending}: Ending & {role: string; held: Permission[]}) {
  const [right, setRight] = useState<string>(rightNames.READ);
  const [scope, setScope] = useState<(typeof scopes)[number]>('Prefix');
  const [first, setFirst] = useState('');
  const [last, setLast] = useState('');
  const key = parseKey(first);
  const ranges: Record<typeof scope, Range> = {
    Prefix: prefixRange(key),
    Key: keyRange(key),
    Range: [key, parseKey(last) || END],
    'Every key': prefixRange(''),
  };
  const range = ranges[scope];
  const filled = key !== '' || scope === 'Every key';
  const keys = scope === 'Key' ? {key: toWire(key)} : wireRange(range);
  const replaced = held.find(p => p.key === keys.key && p.range_end === ('range_end' in keys ? keys.range_end : undefined));
  async function make(signal: AbortSignal) {
    if (range[0] >= range[1]) throw new Error('The range is empty: its end must sort after its start.');
    await write(
      'auth/role/grant',
      {name: role, perm: {permType: rights.find(type => rightNames[type] === right), ...keys}},
      signal,
    );
  }
  return (
    <Change
      title={`Grant a permission to ${role}`}
      action="Grant"
      done={`Granted the permission to ${role}.`}
      make={make}
      {...ending}
    >
      <Choice label="Right" options={Object.values(rightNames)} chosen={right} onChange={setRight} />
      <Choice label="Keys" options={scopes} chosen={scope} onChange={scope => setScope(scope)} />
      {scope !== 'Every key' && (
        <Field
          label={scope === 'Range' ? 'From' : scope}
          name="start"
          required
          value={first}
          onChange={setFirst}
          hint={keyHint}
        />
      )}
      {scope === 'Range' && <Field label="To just before" name="end" value={last} onChange={setLast} placeholder="no end" />}
      {filled && (
        <p class="name">
          The role may {right} <Span range={range} />. {replaced && `This replaces its right to ${rightName(replaced)} them.`}
        </p>
      )}
    </Change>
  );
}

export function RevokePermission({role, permission, ...ending}: Ending & {role: string; permission: Permission}) {
  const make = (signal: AbortSignal) =>
    write('auth/role/revoke', {role, key: permission.key, range_end: permission.range_end}, signal);
  const done = `Revoked the permission from ${role}.`;
  return (
    <Change title={`Revoke a permission from ${role}?`} action="Revoke" danger done={done} make={make} {...ending}>
      <p class="name">
        The role loses its right to {rightName(permission)} <Span range={permissionRange(permission)} />.
      </p>
    </Change>
  );
}
