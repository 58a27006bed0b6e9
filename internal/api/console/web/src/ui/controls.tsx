import type {ButtonHTMLAttributes, ComponentChildren} from 'preact';
import {keyLink} from '../app/router';
import {type Bytes, show} from '../lib/bytes';

export type Tone = 'good' | 'warn' | 'bad' | 'plain' | 'accent';

/** Button's class may be primary, danger or quiet. */
export const Button = (props: ButtonHTMLAttributes<HTMLButtonElement>) => <button type="button" {...props} />;

export const Badge = ({kind, children}: {kind: Tone; children: ComponentChildren}) => (
  <span class={`badge ${kind}`}>{children}</span>
);

export const Empty = ({children}: {children: ComponentChildren}) => <p class="empty">{children}</p>;

export const KeyLink = ({name}: {name: Bytes}) => (
  <a class="key" href={keyLink(name)}>
    {show(name)}
  </a>
);

export function Card({title, actions, children}: {title: string; actions?: ComponentChildren; children: ComponentChildren}) {
  return (
    <section class="card" aria-label={title}>
      <div class="row apart">
        <h2>{title}</h2>
        {actions && <div class="row">{actions}</div>}
      </div>
      {children}
    </section>
  );
}

/** Tile shows one figure. Several go in a div of the class tiles. */
export function Tile({title, value, kind, children}: {title: string; value: string; kind?: Tone; children?: ComponentChildren}) {
  return (
    <section class="card tile">
      <h2>{title}</h2>
      <strong class={kind}>{value}</strong>
      <span class="muted">{children}</span>
    </section>
  );
}

export function Facts({facts}: {facts: Record<string, ComponentChildren>}) {
  return (
    <dl class="facts">
      {Object.entries(facts).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

interface ChoiceProps<T> {
  label: string;
  options: readonly T[];
  chosen: T;
  onChange(option: T): void;
}

/** Choice is a row of buttons of which one is pressed. */
export function Choice<T extends string>({label, options, chosen, onChange}: ChoiceProps<T>) {
  return (
    <fieldset class="choice" aria-label={label}>
      {options.map(option => (
        <Button key={option} aria-pressed={option === chosen} onClick={() => onChange(option)}>
          {option}
        </Button>
      ))}
    </fieldset>
  );
}
