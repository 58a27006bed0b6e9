// A key's versions, newest first. They come from a watch, which sees past deletions and goes on into the future.

import {useState} from 'preact/hooks';
import {describe, type Sample} from '../../api/describe';
import {asFailure} from '../../api/failure';
import {getKey, putOver} from '../../api/kv';
import {Compacted, watch} from '../../api/watch';
import {timelineLink} from '../../app/router';
import {type Bytes, fromWire, keyRange, show} from '../../lib/bytes';
import {big, count} from '../../lib/format';
import {useLive} from '../../lib/load';
import {Comparison, type Sides} from '../../ui/comparison';
import {Badge, Button, Empty} from '../../ui/controls';
import {Dialog} from '../../ui/dialog';
import {Shown} from '../../ui/notice';
import {stampText, useStamps} from './stamps';
import type {KeyProps} from './value';

const keptVersions = 50;
const pageVersions = 10;

interface Version extends Sample {
  deleted: boolean;
}

interface Past {
  /** Newest first, with one more than is shown, for the last to be compared with. */
  versions: Version[];
  /** The store has nothing older. It is 1 if nothing has been compacted. */
  from: bigint;
}

async function* since(key: Bytes, from: bigint, signal: AbortSignal): AsyncGenerator<Past> {
  const revision = String(from);
  // If that has been compacted, the watch says where to begin.
  const base = await getKey(key, signal, revision).catch(error =>
    asFailure(error).kind === 'compacted' ? null : Promise.reject(error),
  );
  let versions = (base?.kvs ?? []).map((kv): Version => ({kv, revision, deleted: false}));
  let caughtUp = false;
  for await (const events of watch([{range: keyRange(key), seen: from}], signal)) {
    const added = events.map(({kv, type}) => ({kv, revision: kv.mod_revision, deleted: type === 'DELETE'}));
    versions = [...added.reverse(), ...versions].slice(0, keptVersions + 1);
    caughtUp ||= events.length === 0;
    if (caughtUp) yield {versions, from};
  }
}

async function* follow(key: Bytes, signal: AbortSignal): AsyncGenerator<Past> {
  for (let from = 1n; ; ) {
    try {
      yield* since(key, from, signal);
    } catch (error) {
      if (!(error instanceof Compacted)) throw error;
      from = error.revision;
    }
  }
}

export function History(props: KeyProps) {
  return <Shown of={useLive(signal => follow(props.name, signal))}>{past => <Versions {...props} {...past} />}</Shown>;
}

function Versions({name, rights, onChange, versions, from}: KeyProps & Past) {
  const [length, setLength] = useState(pageVersions);
  const [restoring, setRestoring] = useState<{version: Version; present?: Version}>();
  const shown = versions.slice(0, length);
  const stamps = useStamps(shown.map(({kv}) => kv));
  const existing = (version?: Version) => (version?.deleted ? undefined : version);
  return (
    <>
      {shown.length === 0 && <Empty>The store has no version of this key.</Empty>}
      {shown.map((version, i) => {
        const {kv, deleted} = version;
        return (
          <article key={kv.mod_revision} class="version">
            <div class="row">
              <h3>Revision {count(kv.mod_revision)}</h3>
              {deleted && <Badge kind="bad">deleted</Badge>}
              {!deleted &&
                (big(kv.version) === 1n ? (
                  <Badge kind="good">created</Badge>
                ) : (
                  <Badge kind="plain">version {count(kv.version)}</Badge>
                ))}
              <span class="muted stamp">{stampText(stamps.get(kv.mod_revision))}</span>
              {i > 0 && !deleted && rights.mayWrite(keyRange(name)) && (
                <Button
                  aria-label={`Restore revision ${kv.mod_revision}`}
                  onClick={() => setRestoring({version, present: existing(versions[0])})}
                >
                  Restore
                </Button>
              )}
            </div>
            {!deleted && <Change before={existing(versions[i + 1])} after={version} />}
          </article>
        );
      })}
      {length < Math.min(versions.length, keptVersions) ? (
        <div class="row end">
          <Button onClick={() => setLength(length + pageVersions)}>Show older</Button>
        </div>
      ) : (
        <Empty>
          {versions.length > keptVersions && `Only the last ${keptVersions} versions are shown. `}
          {from > 1n && `The history before revision ${count(from)} has been compacted. `}
          <a href={timelineLink({key: name})}>Timeline of this key</a>
        </Empty>
      )}
      {restoring && <Restore name={name} {...restoring} onChange={onChange} onClose={() => setRestoring(undefined)} />}
    </>
  );
}

function Change({before, after}: {before?: Sample; after: Sample}) {
  async function load(secrets: boolean, signal: AbortSignal): Promise<Sides> {
    const side = async (sample: Sample, earlier?: Sample) => ({
      bytes: fromWire(sample.kv.value),
      ...(await describe(sample, secrets, signal, earlier)),
    });
    const [was, is] = await Promise.all([before && side(before), side(after, before)]);
    return {before: was, after: is};
  }
  return <Comparison load={load} inputs={[before?.revision, after.revision]} />;
}

interface RestoreProps {
  name: Bytes;
  version: Version;
  present?: Version;
  onChange(): void;
  onClose(): void;
}

function Restore({name, version, present, onChange, onClose}: RestoreProps) {
  const restore = async (signal: AbortSignal) => {
    if (await putOver(name, present?.kv ?? null, fromWire(version.kv.value), signal)) {
      throw new Error('Nothing was restored: this key has been changed meanwhile.');
    }
    onChange();
  };
  return (
    <Dialog title={`Restore revision ${count(version.kv.mod_revision)}?`} action="Restore" onSubmit={restore} onClose={onClose}>
      <p>
        <code>{show(name)}</code> gets that value again, as a new version.{' '}
        {present?.kv.lease ? 'It keeps its present lease.' : version.kv.lease && 'It had a lease then, and will have none.'}
      </p>
      <div>
        <Change before={present} after={version} />
      </div>
    </Dialog>
  );
}
