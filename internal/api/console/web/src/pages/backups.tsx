import type {PageProps} from '../app/router';

export const BackupsPage = (_: PageProps) => null;
