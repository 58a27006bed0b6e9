import type {PageProps} from '../app/router';

export const UsagePage = (_: PageProps) => null;
