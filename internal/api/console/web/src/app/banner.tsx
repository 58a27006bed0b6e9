import type {Failure} from '../api/failure';
import {plain} from '../lib/bytes';
import {useStore} from '../lib/store';
import {Age} from '../ui/notice';
import {isGone, others} from './contact';

const advice: Partial<Record<Failure['kind'], string>> = {
  unreachable: 'It has stopped, or the network to it is down.',
  silent: 'It is frozen or overloaded, has restarted and waits for a quorum, or the network to it drops packets.',
};

/** Banner says that the page is out of touch, since when, and where else to look. */
export function Banner({failure, since}: {failure: Failure; since?: number}) {
  const links = useStore(others).flatMap(({name, urls}) =>
    urls.filter(url => /^https?:\/\//.test(url)).map(url => ({name, url})),
  );
  return (
    <div class="banner">
      <p role="alert">
        <strong>{plain(failure.message)}</strong> {advice[failure.kind]}
      </p>
      <p>
        {since && (
          <>
            {isGone(failure) ? 'All that is shown is stale' : 'Keys and leases may be stale'}: last confirmed{' '}
            <Age since={since} /> ago.{' '}
          </>
        )}
        The page keeps trying.
      </p>
      {links.length > 0 && (
        <p class="row">
          Other members:
          {links.map(({name, url}) => (
            <a key={url} href={`${url}/ui/${location.hash}`} target="_blank" rel="noopener">
              {plain(name)} ({plain(url.replace(/^.*\/\//, ''))})
            </a>
          ))}
        </p>
      )}
    </div>
  );
}
