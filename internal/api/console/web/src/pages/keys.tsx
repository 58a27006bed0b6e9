import type {PageProps} from '../app/router';

export const KeysPage = (_: PageProps) => null;
