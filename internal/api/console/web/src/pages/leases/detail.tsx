import {useState} from 'preact/hooks';
import {write} from '../../api/client';
import {useRights} from '../../api/rights';
import {link, timelineLink} from '../../app/router';
import {type Bytes, keyRange, show} from '../../lib/bytes';
import {count, duration, type Int64, leaseID, plural} from '../../lib/format';
import {usePoll} from '../../lib/load';
import {Button, Empty, Facts, KeyLink} from '../../ui/controls';
import {Dialog} from '../../ui/dialog';
import {Notice, Shown} from '../../ui/notice';
import {usePage} from '../../ui/pager';
import {getLease, TimeLeft} from './lease';

const pause = 2000;
const pageKeys = 50;

export function LeaseDetail({id}: {id: Int64}) {
  const loaded = usePoll(signal => getLease(id, signal), pause, [id]);
  const rights = useRights().data;
  const [asked, setAsked] = useState<Bytes[]>();
  const [deleted, setDeleted] = useState<Bytes[]>();
  const keys = loaded.data?.keys;
  const mayRevoke = !deleted && keys?.every(key => rights?.mayWrite(keyRange(key)));
  return (
    <section class="card" aria-label="Lease">
      <div class="row apart">
        <h2 class="title">
          Lease <code>{leaseID(id)}</code>
        </h2>
        <div class="row">
          <a href={link('leases')}>All leases</a>
          {mayRevoke && (
            <Button class="danger" onClick={() => setAsked(keys)}>
              Revoke…
            </Button>
          )}
        </div>
      </div>
      {deleted ? (
        <Notice kind="good">
          Revoked, with its {plural(deleted.length, 'key')}.{' '}
          {deleted[0] && (
            <a href={timelineLink({key: deleted[0]})}>
              The timeline of <span class="key">{show(deleted[0])}</span>
            </a>
          )}
        </Notice>
      ) : (
        <Shown of={loaded}>
          {lease =>
            lease ? (
              <>
                <Facts
                  facts={{
                    'Time left': <TimeLeft lease={lease} />,
                    'Granted for': duration(lease.grantedSeconds),
                    Keys: lease.keys ? count(lease.keys.length) : 'unknown',
                    'ID in decimal': id,
                  }}
                />
                {lease.keys ? <Keys keys={lease.keys} /> : <Empty>It has keys that your user may not read.</Empty>}
              </>
            ) : (
              <Empty>There is no such lease. It has expired, was revoked, or was never granted.</Empty>
            )
          }
        </Shown>
      )}
      {asked && (
        <RevokeDialog id={id} keys={asked} onChanged={setAsked} onDone={setDeleted} onClose={() => setAsked(undefined)} />
      )}
    </section>
  );
}

function Keys({keys}: {keys: Bytes[]}) {
  const [page, pager] = usePage(keys, pageKeys);
  return (
    <>
      <div class="stack">
        {page.map(key => (
          <KeyLink key={key} name={key} />
        ))}
      </div>
      {pager}
    </>
  );
}

interface RevokeProps {
  id: Int64;
  keys: Bytes[];
  onChanged(keys: Bytes[]): void;
  onDone(keys: Bytes[]): void;
  onClose(): void;
}

function RevokeDialog({id, keys, onChanged, onDone, onClose}: RevokeProps) {
  async function revoke(signal: AbortSignal) {
    // A revocation takes no compare, so this is the last look that can be had.
    const lease = await getLease(id, signal);
    if (!lease) throw new Error('The lease has ended already.');
    if (!lease.keys) throw new Error('Nothing was revoked: the lease now has keys that your user may not read.');
    if (lease.keys.length !== keys.length || lease.keys.some((key, i) => key !== keys[i])) {
      onChanged(lease.keys);
      throw new Error('Nothing was revoked: its keys have changed. Look at the new count.');
    }
    await write('lease/revoke', {ID: id}, signal);
    onDone(keys);
  }
  return (
    <Dialog title="Revoke the lease?" action="Revoke" danger onSubmit={revoke} onClose={onClose}>
      <p>
        This deletes <strong>{plural(keys.length, 'key')}</strong>, and whoever holds <code>{leaseID(id)}</code> can no longer
        renew it.
      </p>
    </Dialog>
  );
}
