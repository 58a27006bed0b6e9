// How an upgrade stands, or a move from etcd.

import {read, slowRead} from '../api/client';
import type {Cluster, Member} from '../api/inspect';
import type {Empty} from '../api/routes';
import {plain} from '../lib/bytes';
import {count, duration, type Int64, number} from '../lib/format';
import {usePoll} from '../lib/load';
import {Badge, Card, Tile} from '../ui/controls';
import {Notice, Shown} from '../ui/notice';
import {Table} from '../ui/table';

/** See upgrade.proto. */
interface Upgrade {
  level?: number;
  highest_level?: number;
  ready_level?: number;
  soak_left_ms?: Int64;
  founding?: boolean;
  members?: {id: Int64; name?: string; version?: string; min_level?: number; max_level?: number; holds_back?: string}[];
}

declare module '../api/routes' {
  interface Calls {
    'quoin/upgrade/status': [Empty, Upgrade];
  }
}

const pause = 3000;

async function load(signal: AbortSignal) {
  // Unlike read, this does not ask for a leader.
  const upgrade = await slowRead('quoin/upgrade/status', {}, {signal, deadline: 10_000});
  return {upgrade, cluster: upgrade.level ? undefined : await read('quoin/status', {}, {signal})};
}

export function UpgradePage() {
  return (
    <Shown of={usePoll(load, pause, [])}>
      {({upgrade, cluster}) =>
        cluster?.migration ? <Migration cluster={cluster} upgrade={upgrade} /> : <Levels upgrade={upgrade} />
      }
    </Shown>
  );
}

const noAnswer = <Badge kind="bad">no answer</Badge>;

function Levels({upgrade}: {upgrade: Upgrade}) {
  const {level = 0, highest_level: highest = 0, ready_level: ready = 0, soak_left_ms, founding, members = []} = upgrade;
  const versions = new Set(members.flatMap(member => member.version ?? []));
  const answering = members.filter(member => member.version).length;
  return (
    <>
      <div class="tiles">
        <Tile title="Level" value={`${level}`}>
          {highest > level ? `Some members run level ${highest}` : 'No member that answers runs a higher one'}
        </Tile>
        {ready > level ? (
          <Tile title="Upgrade" value="Ready" kind="accent">
            {soak_left_ms ? `It rises by itself in about ${duration(number(soak_left_ms) / 1000)}` : 'It waits to be finalized'}
          </Tile>
        ) : highest > level || versions.size > 1 ? (
          <Tile title="Upgrade" value="Under way" kind="warn">
            {highest > level ? `Level ${highest} is held back` : `The members run ${versions.size} versions`}
          </Tile>
        ) : (
          <Tile title="Upgrade" value={answering < members.length ? 'None known' : 'None'}>
            {answering} of {members.length} answer, with the same version
          </Tile>
        )}
      </div>
      {founding && (
        <Notice kind="plain">The cluster is new, and takes its members’ highest level once they have all started.</Notice>
      )}
      {ready > level && (
        <Notice kind="plain">
          Every member runs level {ready}. <code>quoin upgrade finalize</code> raises it now. Until it rises, any member can be
          rolled back.
        </Notice>
      )}
      <Card title="Members">
        <Table
          rows={members.toSorted((a, b) => (a.name ?? '').localeCompare(b.name ?? ''))}
          rowKey={({id}) => id}
          columns={[
            {title: 'Name', cell: ({id, name}) => <strong class="name">{plain(name ?? BigInt(id).toString(16))}</strong>},
            {title: 'Version', cell: ({version}) => (version ? <span class="name">{plain(version)}</span> : noAnswer)},
            {title: 'Levels', cell: m => m.version && `${m.min_level ?? 0} to ${m.max_level ?? 0}`},
            {title: 'Holds back', cell: m => m.holds_back && <span class="warn">It {plain(m.holds_back)}.</span>},
          ]}
        />
      </Card>
    </>
  );
}

function Migration({cluster, upgrade}: {cluster: Cluster; upgrade: Upgrade}) {
  const {members = [], migration, healthy, answered_by, time} = cluster;
  const runs = ({etcd_version, facts}: Member) =>
    etcd_version ? plain(`etcd ${etcd_version}`) : facts ? plain(`Quoin ${facts.version ?? ''}`) : noAnswer;
  const keys = ({id, comparison}: Member) => {
    if (!comparison)
      return <span class="muted">{id === answered_by ? 'the others are compared with it' : 'not yet compared'}</span>;
    return (
      <>
        <Badge kind={comparison.equal ? 'good' : 'bad'}>{comparison.equal ? 'equal' : 'different'}</Badge> at revision{' '}
        {count(comparison.revision)}, {duration(number(time) - number(comparison.time))} ago
      </>
    );
  };
  return (
    <>
      {!healthy && <Notice kind="bad">Swap no other member until all are up and agree. The overview says what is wrong.</Notice>}
      <div class="tiles">
        <Tile title="Move from etcd" value={`${members.filter(member => member.facts).length} of ${members.length}`}>
          members run Quoin
        </Tile>
        <Tile title="Level" value="0">
          The cluster runs as etcd {plain(migration?.etcd_version ?? '')}
        </Tile>
      </div>
      <Notice kind="plain">
        {upgrade.ready_level ? (
          <>
            Every member runs Quoin. <code>quoin upgrade finalize</code> ends the move. Until then, any member can go back to
            etcd.
          </>
        ) : (
          <>
            <code>quoin migrate status</code> names the next step. Any member can still go back to etcd.
          </>
        )}
      </Notice>
      <Card title="Members">
        <Table
          rows={members}
          rowKey={({id}) => id}
          columns={[
            {title: 'Name', cell: ({id, name}) => <strong class="name">{plain(name ?? id)}</strong>},
            {title: 'Role', cell: ({role}) => role},
            {title: 'Runs', cell: runs},
            {title: 'Keys', cell: keys},
          ]}
        />
      </Card>
    </>
  );
}
