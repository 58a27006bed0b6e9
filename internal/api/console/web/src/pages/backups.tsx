// What can be restored, and how much would be lost now.

import {read, slowRead} from '../api/client';
import type {Cluster} from '../api/inspect';
import type {Empty as Nothing} from '../api/routes';
import {plain} from '../lib/bytes';
import {count, dateTime, duration, type Int64, number, size} from '../lib/format';
import {type Loaded, usePoll} from '../lib/load';
import {Badge, Button, Card, Empty, Tile} from '../ui/controls';
import {Age, Notice, Shown} from '../ui/notice';
import {usePage} from '../ui/pager';
import {Table} from '../ui/table';
import {lossOf} from './backups/loss';

interface Backup {
  name: string;
  kind: string;
  time_ms: Int64;
  revision?: Int64;
  bytes?: Int64;
  until_time_ms?: Int64;
  until_revision?: Int64;
  gap?: string;
}

interface History {
  id: string;
  began: string;
  own?: boolean;
  backups?: Backup[];
}

interface Listing {
  location?: string;
  histories?: History[];
}

declare module '../api/routes' {
  interface Calls {
    'quoin/console/backups': [Nothing, Listing];
  }
}

const statusPause = 3000;
// A listing of a bucket costs money.
const listPause = 30_000;
const pageBackups = 20;

export function BackupsPage() {
  const status = usePoll(signal => read('quoin/status', {}, {signal}), statusPause, []);
  const lastFull = status.data?.restore_point?.full_time;
  const listing = usePoll(signal => slowRead('quoin/console/backups', {}, {signal}), listPause, [lastFull]);
  return (
    <>
      <Shown of={status}>{cluster => <Risk cluster={cluster} doubt={doubtOf(listing)} />}</Shown>
      <Location listing={listing} />
    </>
  );
}

/** doubtOf says why not to trust the leader, which tells what it has written and not what is still there. */
function doubtOf({data, failure}: Loaded<Listing>): string | undefined {
  if (failure?.kind === 'refused') return 'The location cannot be listed.';
  const lacksOwn = data?.location && !data.histories?.some(({own, backups}) => own && backups);
  return lacksOwn ? 'The location has no full backup of this cluster.' : undefined;
}

function Risk({cluster, doubt}: {cluster: Cluster; doubt?: string}) {
  const {restore_point: point, time, findings = []} = cluster;
  const ago = (then?: Int64) => `${duration(number(time) - number(then))} ago`;
  const loss = lossOf(cluster);
  return (
    <>
      {findings
        .filter(({code}) => code.includes('backup'))
        .map(({code, member, severity, summary, cause = '', remedy = ''}) => (
          <Notice key={`${code} ${member}`} kind={severity === 'CRITICAL' ? 'bad' : 'warn'}>
            <strong>{plain(summary)}.</strong> {plain(cause)} {plain(remedy)}
          </Notice>
        ))}
      <div class="tiles">
        {!point || point.error || (point.time && doubt) ? (
          <Tile title="A restore now would lose" value="Unknown" kind="warn">
            {point?.error
              ? plain(point.error)
              : (doubt ?? 'No member tells of a scheduled backup. One that was saved by hand is not known here.')}
          </Tile>
        ) : !point.time ? (
          <Tile title="A restore now would lose" value="Everything" kind="bad">
            There is no backup yet.
          </Tile>
        ) : (
          <>
            <Tile title="A restore now would lose" value={loss.amount} kind={loss.kind}>
              {loss.detail} {loss.caveat}
            </Tile>
            <Tile title="It would reach" value={`Revision ${count(point.revision)}`}>
              {dateTime(1000 * number(point.time))}, {ago(point.time)}
            </Tile>
            <Tile title="Last full backup" value={ago(point.full_time)}>
              {dateTime(1000 * number(point.full_time))}
            </Tile>
          </>
        )}
      </div>
    </>
  );
}

function Location({listing}: {listing: Loaded<Listing>}) {
  if (listing.failure?.kind === 'denied') return <Notice kind="plain">Only root is shown the list of backups.</Notice>;
  return (
    <Card title="What can be restored" actions={<Button onClick={listing.reload}>Refresh</Button>}>
      <Shown of={listing}>
        {({location, histories = []}) =>
          !location ? (
            <Empty>
              This member has no <code>--backup-url</code>.
            </Empty>
          ) : (
            <>
              <p class="prose">
                <span>
                  In <code>{plain(location)}</code>, as listed <Age since={listing.at ?? 0} /> ago. The timeline undoes a prefix
                  from these, and <code>quoin restore</code> rebuilds a whole cluster.
                </span>
              </p>
              {histories.length === 0 && <Empty>There are no backups.</Empty>}
              {histories
                .toSorted((a, b) => Number(b.own ?? false) - Number(a.own ?? false))
                .map(history => (
                  <Backups key={history.id} history={history} />
                ))}
            </>
          )
        }
      </Shown>
    </Card>
  );
}

const Point = ({revision, ms}: {revision?: Int64; ms?: Int64}) => (
  <>
    <span class="nowrap">{dateTime(ms)}</span> <span class="muted nowrap">revision {count(revision)}</span>
  </>
);

function Backups({history: {id, began, own, backups = []}}: {history: History}) {
  const [page, pager] = usePage(backups.toReversed(), pageBackups);
  const until = (backup: Backup) => (
    <>
      <Point revision={backup.until_revision} ms={backup.until_time_ms} />
      {backup.gap && <p class="bad name">Then a gap: {plain(backup.gap)}</p>}
    </>
  );
  return (
    <div class="prose">
      <h3>
        History <code>{id}</code> <Badge kind="plain">{began}</Badge> {own && <Badge kind="accent">this cluster’s</Badge>}
      </h3>
      {backups.length === 0 ? (
        <Notice kind="bad">There are only changes, and no full backup for them to follow.</Notice>
      ) : (
        <Table
          rows={page}
          rowKey={({name}) => name}
          columns={[
            {title: 'Taken', cell: backup => <Point revision={backup.revision} ms={backup.time_ms} />},
            {title: 'Restores up to', cell: until},
            {title: 'Kind', cell: ({kind}) => kind},
            {title: 'Size', number: true, cell: ({bytes}) => size(bytes)},
          ]}
        />
      )}
      {pager}
    </div>
  );
}
