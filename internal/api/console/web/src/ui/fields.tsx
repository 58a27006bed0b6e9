import type {ComponentChildren} from 'preact';
import {useId} from 'preact/hooks';
import './forms.css';

interface FieldProps {
  label: string;
  name: string;
  value: string;
  onChange(value: string): void;
  hint?: string;
  placeholder?: string;
  required?: boolean;
  password?: boolean;
}

export function Field({label, hint, onChange, password, ...input}: FieldProps) {
  const id = useId();
  return (
    <div class="field">
      <label>
        {label}
        <input
          {...input}
          {...(password ? {type: 'password', autocomplete: 'new-password'} : {type: 'text', autocomplete: 'off'})}
          autocapitalize="off"
          spellcheck={false}
          aria-describedby={hint && id}
          onInput={event => onChange(event.currentTarget.value)}
        />
      </label>
      {hint && (
        <small id={id} class="muted">
          {hint}
        </small>
      )}
    </div>
  );
}

export const keyHint = 'Write any byte as \\xff.';

interface CheckProps {
  name: string;
  checked: boolean;
  onChange(checked: boolean): void;
  children: ComponentChildren;
}

export const Check = ({name, checked, onChange, children}: CheckProps) => (
  <label class="row">
    <input type="checkbox" name={name} checked={checked} onChange={event => onChange(event.currentTarget.checked)} />
    <span>{children}</span>
  </label>
);

/** Search is a row of fields with one button. */
export function Search({action, onSubmit, children}: {action: string; onSubmit(): void; children: ComponentChildren}) {
  const submit = (event: Event) => {
    event.preventDefault();
    onSubmit();
  };
  return (
    <form class="inline" onSubmit={submit}>
      {children}
      <button type="submit">{action}</button>
    </form>
  );
}
