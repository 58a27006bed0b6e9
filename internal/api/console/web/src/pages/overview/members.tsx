import type {Cluster, Member} from '../../api/inspect';
import {plain} from '../../lib/bytes';
import {count, size} from '../../lib/format';
import {Badge, Card} from '../../ui/controls';
import {Table} from '../../ui/table';

const nameOf = (m: Member) => plain(m.name ?? '(not started)');

function stateOf({facts, etcd_version, running}: Member): string {
  if (etcd_version) return 'up';
  if (!facts) return running ? 'out of reach' : 'down';
  if (facts.fenced) return 'fenced';
  if (facts.halted) return 'halted';
  if (facts.short) return 'short of room';
  return facts.starting ? 'starting' : 'up';
}

/** Reach says which of the others a member has a working link to. */
function Reach({member, all}: {member: Member; all: Member[]}) {
  const links = member.facts?.links ?? [];
  if (links.length === 0) return <>–</>;
  const broken = links.filter(link => !link.connected || link.fault);
  if (broken.length === 0) return <>all</>;
  return (
    <div class="stack bad">
      {broken.map(link => {
        const other = all.find(m => m.id === link.member);
        return (
          <span key={link.member} title={link.error}>
            not {other ? nameOf(other) : link.member}
            {link.fault && ` (${link.fault.toLowerCase().replaceAll('_', ' ')})`}
          </span>
        );
      })}
    </div>
  );
}

export function Members({cluster: {members = []}, stale}: {cluster: Cluster; stale: boolean}) {
  const state = (m: Member) =>
    stale ? (
      <Badge kind="plain">was {stateOf(m)}</Badge>
    ) : (
      <Badge kind={stateOf(m) === 'up' ? 'good' : 'bad'}>{stateOf(m)}</Badge>
    );
  return (
    <Card title="Members">
      <Table
        rows={members}
        rowKey={m => m.id}
        columns={[
          {title: 'Name', cell: m => <strong>{nameOf(m)}</strong>},
          {title: 'State', cell: state},
          {title: 'Role', cell: m => (m.role === 'leader' ? <Badge kind="accent">leader</Badge> : m.role)},
          {title: 'Reaches', cell: m => <Reach member={m} all={members} />},
          {title: 'ID', cell: m => <code>{m.id}</code>},
          {title: 'Version', cell: m => plain(m.etcd_version ? `etcd ${m.etcd_version}` : (m.facts?.version ?? '–'))},
          {title: 'Lag', number: true, cell: m => (m.facts ? count(m.lag) : '–')},
          {title: 'On disk', number: true, cell: m => (m.facts ? size(m.facts.disk_bytes) : '–')},
          {title: 'Client URLs', cell: m => <code>{plain((m.client_urls ?? []).join(', '))}</code>},
        ]}
      />
    </Card>
  );
}
