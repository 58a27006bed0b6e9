import type {PageProps} from '../app/router';

export const TimelinePage = (_: PageProps) => null;
