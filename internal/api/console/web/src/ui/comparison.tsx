// How one version of a value differs from another: objects by their fields and YAML, and all else by its bytes.

import {type Inputs, useState} from 'preact/hooks';
import type {Failure} from '../api/failure';
import type {Description} from '../api/routes';
import {type Bytes, fromText, plain} from '../lib/bytes';
import {useLoad} from '../lib/load';
import {Code} from './code';
import {Button, Empty} from './controls';
import {Diff} from './diff';
import {Notice, Shown} from './notice';

export interface Side extends Description {
  bytes: Bytes;
}

export interface Sides {
  before?: Side;
  /** Its fields are those that differ from before. */
  after?: Side;
  /** Why the value before is unknown. */
  lost?: Failure;
}

/** Comparison loads again when the inputs change. */
export function Comparison({load, inputs}: {load(secrets: boolean, signal: AbortSignal): Promise<Sides>; inputs: Inputs}) {
  const [secrets, setSecrets] = useState(false);
  const loaded = useLoad(signal => load(secrets, signal), [...inputs, secrets]);
  return (
    <>
      <Shown of={loaded}>
        {sides => (
          <>
            {sides.lost && <Notice kind="warn">The value before this change is unknown. {plain(sides.lost.message)}</Notice>}
            {sides.after?.fields && <Fields fields={sides.after.fields} />}
            <Values {...sides} />
          </>
        )}
      </Shown>
      {(secrets || loaded.data?.before?.masked || loaded.data?.after?.masked) && (
        <Button class="quiet" onClick={() => setSecrets(!secrets)}>
          {secrets ? 'Hide secrets' : 'Show secrets'}
        </Button>
      )}
    </>
  );
}

const Fields = ({fields}: Required<Pick<Description, 'fields'>>) => (
  <ul class="fields">
    {fields.map(({path, from, to}) => (
      <li key={path}>
        {plain(path)}: {from && <del>{plain(from)}</del>}
        {from && to && ' → '}
        {to && <ins>{plain(to)}</ins>}
        {!(from && to) && <span class="muted"> ({to ? 'added' : 'removed'})</span>}
      </li>
    ))}
  </ul>
);

const shown = (side?: Side) => (side?.yaml ? fromText(side.yaml) : (side?.bytes ?? ''));

function Values({before, after}: Sides) {
  if (!before && !after) return null;
  if (!before && after?.yaml) return <Code label="Value as YAML" text={after.yaml} language="yaml" />;
  const [was, is] = [shown(before), shown(after)];
  if (!before || !after || was !== is || before.bytes === after.bytes) return <Diff before={was} after={is} />;
  // The bytes differ where the YAML does not.
  if (before.masked || after.masked) return <Empty>The value has changed, in what is hidden.</Empty>;
  return <Diff before={before.bytes} after={after.bytes} />;
}
