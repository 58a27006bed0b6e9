import type {ComponentChildren} from 'preact';
import {useState} from 'preact/hooks';
import {count} from '../lib/format';
import {Button} from './controls';

/** usePage returns one page of a list, and the buttons that turn it. Those are absent if there is only one. */
export function usePage<T>(all: readonly T[], size: number): [page: T[], pager: ComponentChildren] {
  const [wanted, setWanted] = useState(0);
  const last = Math.max(0, Math.ceil(all.length / size) - 1);
  const at = Math.min(wanted, last);
  const page = all.slice(at * size, (at + 1) * size);
  const turn = (label: string, to: number) => (
    <Button aria-disabled={to === at} onClick={() => setWanted(to)}>
      {label}
    </Button>
  );
  return [
    page,
    last > 0 && (
      <div class="row end pager">
        <output class="muted">
          {count(at * size + 1)} to {count(at * size + page.length)} of {count(all.length)}
        </output>
        {turn('Previous', Math.max(0, at - 1))}
        {turn('Next', Math.min(last, at + 1))}
      </div>
    ),
  ];
}
