import type {Empty, Permission} from '../../api/routes';
import type {Wire} from '../../lib/bytes';

export interface Access {
  auth_enabled?: boolean;
  users?: {name: string; read_by?: string[]; write_by?: string[]}[];
}

declare module '../../api/routes' {
  interface Calls {
    'auth/user/list': [Empty, {users?: string[]}];
    'auth/user/add': [{name: string; password?: string; options?: {no_password: boolean}}, Empty];
    'auth/user/delete': [{name: string}, Empty];
    'auth/user/changepw': [{name: string; password: string}, Empty];
    'auth/user/grant': [{user: string; role: string}, Empty];
    'auth/user/revoke': [{name: string; role: string}, Empty];
    'auth/role/list': [Empty, {roles?: string[]}];
    'auth/role/add': [{name: string}, Empty];
    'auth/role/delete': [{role: string}, Empty];
    'auth/role/grant': [{name: string; perm: Permission}, Empty];
    'auth/role/revoke': [{role: string; key?: Wire; range_end?: Wire}, Empty];
    'quoin/console/access': [{key: Wire}, Access];
  }
}

export const rightNames = {READ: 'read', WRITE: 'write', READWRITE: 'read and write'} as const;
export const rightName = ({permType = 'READ'}: Permission) => rightNames[permType];
