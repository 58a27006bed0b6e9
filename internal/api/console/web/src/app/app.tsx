// The frame around every page.

import type {ComponentType} from 'preact';
import {useEffect, useRef} from 'preact/hooks';
import {session} from '../api/session';
import {plain} from '../lib/bytes';
import {useTask} from '../lib/load';
import {useStore} from '../lib/store';
import {hasUnsaved, mayDiscard} from '../lib/unsaved';
import {BackupsPage} from '../pages/backups';
import {KeysPage} from '../pages/keys';
import {LeasesPage} from '../pages/leases';
import {OverviewPage} from '../pages/overview';
import {TimelinePage} from '../pages/timeline';
import {UpgradePage} from '../pages/upgrade';
import {UsagePage} from '../pages/usage';
import {UsersPage} from '../pages/users';
import {Button} from '../ui/controls';
import {Banner} from './banner';
import {contact, isGone, keepContact} from './contact';
import {Login, logOut} from './login';
import {link, type PageProps, route} from './router';
import {theme, toggleTheme} from './theme';
import {DiscardQuestion} from './unsaved';

interface Page {
  name: string;
  title: string;
  View: ComponentType<PageProps>;
}

const overview: Page = {name: 'overview', title: 'Overview', View: OverviewPage};
const pages: Page[] = [
  overview,
  {name: 'keys', title: 'Keys', View: KeysPage},
  {name: 'timeline', title: 'Timeline', View: TimelinePage},
  {name: 'leases', title: 'Leases', View: LeasesPage},
  {name: 'users', title: 'Users and roles', View: UsersPage},
  {name: 'usage', title: 'Usage', View: UsagePage},
  {name: 'backups', title: 'Backups', View: BackupsPage},
  {name: 'upgrade', title: 'Upgrade', View: UpgradePage},
];

export function App() {
  const here = useStore(route);
  const {user, token, needed} = useStore(session);
  const {at, failure, dormant} = useStore(contact);
  const scheme = useStore(theme);
  const main = useRef<HTMLElement>(null);
  const page = pages.find(({name}) => name === here.page) ?? overview;
  useTask(signal => needed || keepContact(signal), [needed, token]);
  useEffect(() => {
    document.title = `${page.title} · Quoin`;
  }, [page]);

  // With no leader, the overview is as fresh as ever, and needed most.
  const stale = dormant || (page === overview ? isGone(failure) : failure);
  // An edit outlives a login that expires under it.
  const mounted = !needed || (user !== undefined && hasUnsaved());
  return (
    <>
      <header>
        <Button class="skip" onClick={() => main.current?.focus()}>
          Skip to the page
        </Button>
        <a class="brand" href={link('overview')}>
          <img src="icon.svg" alt="" width="22" height="22" />
          Quoin
        </a>
        <nav aria-label="Pages" hidden={needed}>
          {pages.map(({name, title}) => (
            <a key={name} href={link(name)} aria-current={name === page.name ? 'page' : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <div class="account">
          {token && (
            <>
              <span id="user" class="muted">
                {plain(user ?? '')}
              </span>
              <Button class="quiet" onClick={async () => (await mayDiscard()) && logOut()}>
                Log out
              </Button>
            </>
          )}
          <Button class="quiet" onClick={toggleTheme}>
            {scheme === 'dark' ? 'Light theme' : 'Dark theme'}
          </Button>
        </div>
      </header>
      {failure && !needed && <Banner failure={failure} since={at} />}
      <main ref={main} tabIndex={-1}>
        {needed && <Login />}
        {mounted && (
          <div key={`${page.name} ${user}`} class={`page ${page.name}${stale ? ' stale' : ''}`} hidden={needed}>
            <h1 class="unseen">{page.title}</h1>
            <page.View route={here} />
          </div>
        )}
      </main>
      <DiscardQuestion />
    </>
  );
}
