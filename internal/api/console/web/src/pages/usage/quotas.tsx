import {useState} from 'preact/hooks';
import {read, slowRead, write} from '../../api/client';
import {type Bytes, fromWire, prefixRange, type Range, toWire} from '../../lib/bytes';
import {count, type Int64, number, plural, size} from '../../lib/format';
import {useLoad, usePoll} from '../../lib/load';
import {parseCount, parseKey, parseSize, spellKey, spellSize} from '../../lib/typed';
import {Badge, Button, Card, Empty} from '../../ui/controls';
import {Dialog} from '../../ui/dialog';
import {Field, keyHint} from '../../ui/fields';
import {Notice, Shown} from '../../ui/notice';
import {usePage} from '../../ui/pager';
import {Key, Span} from '../../ui/span';
import {Table} from '../../ui/table';
import type {Quota} from './api';

const pause = 3000;
const pageQuotas = 20;
const nearlyFull = 0.8;

const part = (used?: Int64, limit?: Int64) => (limit ? number(used) / number(limit) : 0);

/** fullness is that of whichever limit is nearest. */
const fullness = (q: Quota) =>
  Math.max(part(q.used_bytes, q.limit_bytes), part(q.used_keys, q.limit_keys), part(q.used_revisions, q.limit_revisions));

export function Fullness({quota}: {quota: Quota}) {
  const full = fullness(quota);
  return <Badge kind={full >= 1 ? 'bad' : full >= nearlyFull ? 'warn' : 'plain'}>{Math.floor(100 * full)}% used</Badge>;
}

/**
 * UndoRoom warns of the quotas that may refuse to take back the deletion of so many keys. Their versions count until
 * they are compacted, so at worst the deletion and its undo each add as many bytes as are used now.
 */
export function UndoRoom({range: [start, end], keys}: {range: Range; keys: number}) {
  const {data} = useLoad(signal => read('quoin/quota/list', {}, {signal}), []);
  const tight = data?.quotas?.find(quota => {
    const [from, to] = prefixRange(fromWire(quota.prefix));
    const worst = {
      ...quota,
      used_bytes: `${3 * number(quota.used_bytes)}`,
      used_revisions: `${number(quota.used_revisions) + 2 * keys}`,
    };
    return from < end && start < to && fullness(worst) > 1;
  });
  return tight ? (
    <Notice kind="warn">
      The quota on <Key name={fromWire(tight.prefix)} /> (<Fullness quota={tight} />) may have no room for an undo until it is
      raised. History counts against it.
    </Notice>
  ) : null;
}

const of = (write: (n?: Int64) => string, used?: Int64, limit?: Int64) => (
  <>
    {write(used)} {limit && <span class="muted">of {write(limit)}</span>}
  </>
);

/** Quotas offers here as the prefix of a new one. */
export function Quotas({root, here}: {root: boolean; here: Bytes}) {
  const loaded = usePoll(async signal => (await read('quoin/quota/list', {}, {signal})).quotas ?? [], pause, []);
  const [page, pager] = usePage(loaded.data ?? [], pageQuotas);
  const [question, ask] = useState<{quota?: Quota; remove?: boolean}>();
  const onClose = () => {
    ask(undefined);
    loaded.reload();
  };
  const actions = (quota: Quota) => {
    const name = spellKey(fromWire(quota.prefix));
    return (
      <div class="row actions">
        <Button class="small" aria-label={`Change: ${name}`} onClick={() => ask({quota})}>
          Change…
        </Button>
        <Button class="small" aria-label={`Remove: ${name}`} onClick={() => ask({quota, remove: true})}>
          Remove…
        </Button>
      </div>
    );
  };
  return (
    <Card title="Quotas" actions={root && <Button onClick={() => ask({})}>Set a quota…</Button>}>
      <Shown of={loaded}>
        {quotas =>
          quotas.length === 0 ? (
            <Empty>{root ? 'No prefix has a quota.' : 'None of your keys is under a quota.'}</Empty>
          ) : (
            <Table
              rows={page}
              rowKey={quota => quota.prefix ?? ''}
              columns={[
                {title: 'Prefix', cell: ({prefix}) => (prefix ? <Key name={fromWire(prefix)} /> : 'every key')},
                {title: 'State', cell: quota => <Fullness quota={quota} />},
                {title: 'Size with history', number: true, cell: q => of(size, q.used_bytes, q.limit_bytes)},
                {title: 'Keys', number: true, cell: q => of(count, q.used_keys, q.limit_keys)},
                {title: 'Revisions', number: true, cell: q => of(count, q.used_revisions, q.limit_revisions)},
                ...(root ? [{title: 'Actions', number: true, cell: actions}] : []),
              ]}
            />
          )
        }
      </Shown>
      {pager}
      {question?.quota && question.remove ? (
        <RemoveDialog prefix={fromWire(question.quota.prefix)} onClose={onClose} />
      ) : (
        question && <SetDialog quota={question.quota} here={here} onClose={onClose} />
      )}
    </Card>
  );
}

function SetDialog({quota, here, onClose}: {quota?: Quota; here: Bytes; onClose(): void}) {
  const [text, setText] = useState(spellKey(quota ? fromWire(quota.prefix) : here));
  const [bytes, setBytes] = useState(quota?.limit_bytes ? spellSize(quota.limit_bytes) : '');
  const [keys, setKeys] = useState(quota?.limit_keys ?? '');
  const [warned, setWarned] = useState('');
  const typed = JSON.stringify([text, bytes, keys]);
  async function set(signal: AbortSignal) {
    const request = {prefix: toWire(parseKey(text)), limit_bytes: parseSize(bytes), limit_keys: parseCount(keys)};
    if (request.limit_bytes === '0' && request.limit_keys === '0')
      throw new Error('Give a limit for the size, for the keys, or both.');
    const {before, after = {}} = await slowRead('quoin/quota/set', {...request, dry_run: true}, {signal, deadline: 10_000});
    const doubts = [
      before && !quota && 'This prefix has a quota, whose limits would be replaced.',
      fullness(after) >= 1 &&
        `It holds ${plural(after.used_keys, 'key')} and ${size(after.used_bytes)}, so writes that add to it would be refused at once.`,
    ].filter(Boolean);
    if (doubts.length > 0 && warned !== typed) {
      setWarned(typed);
      throw new Error(`Not set yet. ${doubts.join(' ')}`);
    }
    await write('quoin/quota/set', request, signal);
  }
  return (
    <Dialog title="Set a quota" action={warned === typed ? 'Set it anyway' : 'Set'} onSubmit={set} onClose={onClose}>
      {quota ? (
        <p class="name">
          For <Span range={prefixRange(fromWire(quota.prefix))} />.
        </p>
      ) : (
        <Field label="Prefix" name="quota-prefix" required value={text} onChange={setText} hint={keyHint} />
      )}
      <Field
        label="Size"
        name="bytes"
        value={bytes}
        onChange={setBytes}
        placeholder="no limit"
        hint="Such as 1 GiB. History counts until it is compacted."
      />
      <Field label="Keys" name="keys" value={keys} onChange={setKeys} placeholder="no limit" />
    </Dialog>
  );
}

function RemoveDialog({prefix, onClose}: {prefix: Bytes; onClose(): void}) {
  const remove = (signal: AbortSignal) => write('quoin/quota/remove', {prefix: toWire(prefix)}, signal);
  return (
    <Dialog title="Remove the quota?" action="Remove" danger onSubmit={remove} onClose={onClose}>
      <p class="name">
        It no longer limits <Span range={prefixRange(prefix)} />. No key is deleted.
      </p>
    </Dialog>
  );
}
