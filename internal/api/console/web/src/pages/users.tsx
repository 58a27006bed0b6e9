import type {PageProps} from '../app/router';

export const UsersPage = (_: PageProps) => null;
