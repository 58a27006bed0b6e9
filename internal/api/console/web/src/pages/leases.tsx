import type {PageProps} from '../app/router';

export const LeasesPage = (_: PageProps) => null;
