import type {PageProps} from '../app/router';

export const OverviewPage = (_: PageProps) => null;
