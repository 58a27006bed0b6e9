// The findings of quoin doctor, the members and their agreement, and the last hour.

import type {ComponentChildren} from 'preact';
import {read} from '../../api/client';
import type {Cluster, Finding} from '../../api/inspect';
import {contact, isGone} from '../../app/contact';
import {plain} from '../../lib/bytes';
import {count, duration, number, plural} from '../../lib/format';
import {usePoll} from '../../lib/load';
import {useStore} from '../../lib/store';
import {Badge, Card, Empty, Tile, type Tone} from '../../ui/controls';
import {Notice, Shown} from '../../ui/notice';
import {lossOf} from '../backups/loss';
import {Charts} from './charts';
import {Members} from './members';
import './overview.css';

const pause = 2000;

export function OverviewPage() {
  const status = usePoll(signal => read('quoin/status', {}, {signal}), pause, []);
  const {failure} = useStore(contact);
  const stale = Boolean(status.failure) || isGone(failure);
  return (
    <Shown of={status}>
      {cluster => (
        <Status cluster={cluster} stale={stale}>
          <Charts members={cluster.members?.filter(m => !m.etcd_version).length ?? 0} />
        </Status>
      )}
    </Shown>
  );
}

export function Status({cluster, stale, children}: {cluster: Cluster; stale: boolean; children?: ComponentChildren}) {
  if (cluster.starting) return <Notice kind="warn">This server is no member yet: {plain(cluster.starting)}</Notice>;
  const findings = cluster.findings ?? [];
  const urgent = findings.some(({severity = 'ADVICE'}) => severity !== 'ADVICE');
  return (
    <>
      {urgent && <Findings findings={findings} />}
      <Tiles cluster={cluster} stale={stale} />
      {children}
      <Members cluster={cluster} stale={stale} />
      {!urgent && <Findings findings={findings} />}
    </>
  );
}

/** comparedAt says where the members were compared. At level 0 that is by HashKV, and not at each call. */
function comparedAt({time, compared_index, migration}: Cluster): string {
  if (!migration) return `at index ${count(compared_index)}`;
  if (!migration.compared_time) return 'not yet compared';
  return `at revision ${count(migration.compared_revision)}, ${duration(number(time) - number(migration.compared_time))} ago`;
}

function Tiles({cluster, stale}: {cluster: Cluster; stale: boolean}) {
  const members = cluster.members ?? [];
  const own = members.find(m => m.id === cluster.answered_by)?.facts;
  const answered = members.filter(m => m.facts || m.etcd_version).length;
  const margin = cluster.leader ? `tolerates ${plural(cluster.failures_tolerated, 'failure')}` : 'has no leader';
  const alone = members.length > 1 ? 'Only one answers' : 'One member';
  const agreement = answered > 1 ? `${answered} of ${members.length} agree` : alone;
  return (
    <div class="tiles">
      {stale ? (
        <Tile title="Cluster" value="Unknown" kind="warn">
          it was {cluster.healthy ? 'healthy' : 'not healthy'} when last heard of
        </Tile>
      ) : (
        <Tile title="Cluster" value={cluster.healthy ? 'Healthy' : 'Not healthy'} kind={cluster.healthy ? 'good' : 'bad'}>
          {margin}, at level {cluster.level ?? 0}
        </Tile>
      )}
      <Tile title="Agreement" value={cluster.agree ? agreement : 'Not shown'} kind={cluster.agree ? undefined : 'bad'}>
        {comparedAt(cluster)}
      </Tile>
      <Tile title="Keys" value={own ? count(own.keys) : 'Unknown'}>
        {own && `at revision ${count(own.revision)}`}
      </Tile>
      <BackupTile cluster={cluster} />
    </div>
  );
}

function BackupTile({cluster}: {cluster: Cluster}) {
  const {restore_point: point, last_backup, time} = cluster;
  const {amount, caveat} = lossOf(cluster);
  const last = point?.time ?? last_backup;
  let detail = 'that a member knows of';
  if (point?.error) detail = 'the location cannot be read';
  else if (point?.time) detail = `a restore would lose ${amount.toLowerCase()}${caveat ? `. ${caveat}` : ''}`;
  else if (last) detail = 'read back and verified';
  const none = point?.error ? 'Unknown' : 'None';
  return (
    <Tile
      title="Last backup"
      value={last ? `${duration(number(time) - number(last))} ago` : none}
      kind={point?.error ? 'warn' : undefined}
    >
      {detail}
    </Tile>
  );
}

const tones = {CRITICAL: 'bad', WARNING: 'warn', ADVICE: 'plain'} satisfies Record<string, Tone>;

const withCode = (text = '') =>
  plain(text)
    .split('`')
    .map((part, i) => (i % 2 ? <code key={part}>{part}</code> : part));

function Findings({findings}: {findings: Finding[]}) {
  return (
    <Card title="Findings">
      {findings.length === 0 && <Empty>Nothing to report.</Empty>}
      {findings.map(({code, member, severity = 'ADVICE', summary, cause, remedy}) => (
        <article key={`${code} ${member}`} class="finding">
          <Badge kind={tones[severity]}>{severity.toLowerCase()}</Badge>
          <div>
            <h3>{plain(summary)}</h3>
            <p class="muted">{withCode(cause)}</p>
            <p>{withCode(remedy)}</p>
          </div>
        </article>
      ))}
    </Card>
  );
}
