import type {PageProps} from '../app/router';

export const UpgradePage = (_: PageProps) => null;
