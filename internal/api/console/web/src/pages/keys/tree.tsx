// The keys as a tree of slash-separated folders.

import {useEffect, useLayoutEffect, useRef, useState} from 'preact/hooks';
import type {Rights} from '../../api/rights';
import {keyLink} from '../../app/router';
import {type Bytes, show} from '../../lib/bytes';
import {count} from '../../lib/format';
import {useLoad} from '../../lib/load';
import {Button, Empty} from '../../ui/controls';
import {Problem, Stale} from '../../ui/notice';
import {countKeys, readPage} from './listing';

interface TreeProps {
  prefix: Bytes;
  rights: Rights;
  selected: Bytes;
  /** The folders that the user has opened. They stay so across searches. */
  opened: Set<Bytes>;
  /** When this changes, all that is open is read again. */
  listed: number;
  /** It is told of the folder that the user is in. */
  onFolder(folder: Bytes | null): void;
}

const entriesOf = (tree: HTMLElement) => [...tree.querySelectorAll<HTMLElement>('a.entry, button.entry')];

function moveFocus(tree: HTMLElement, event: KeyboardEvent) {
  const at = event.target as HTMLElement;
  const all = entriesOf(tree);
  const i = all.indexOf(at);
  const moves: Record<string, () => void> = {
    ArrowDown: () => all[i + 1]?.focus(),
    ArrowUp: () => all[i - 1]?.focus(),
    Home: () => all[0]?.focus(),
    End: () => all.at(-1)?.focus(),
    ArrowRight: () => (at.ariaExpanded === 'false' ? at.click() : at.ariaExpanded && all[i + 1]?.focus()),
    ArrowLeft: () =>
      at.ariaExpanded === 'true' ? at.click() : at.closest('ul')?.closest('li')?.querySelector('button')?.focus(),
  };
  const move = event.altKey ? undefined : moves[event.key];
  if (!move) return;
  event.preventDefault();
  move();
}

/** Tree is one stop for the Tab key, however many entries it has. */
export function Tree(tree: TreeProps) {
  const last = useRef<HTMLElement>(null);
  const [inside, setInside] = useState(false);
  const enter = (list: HTMLElement, target: HTMLElement) => {
    setInside(true);
    if (target !== list) last.current = target;
    else if (list.matches(':focus-visible')) {
      const known = last.current?.isConnected ? last.current : list.querySelector<HTMLElement>('[aria-current]');
      (known ?? entriesOf(list)[0])?.focus();
    }
  };
  return (
    <ul
      class="tree"
      tabIndex={inside ? -1 : 0}
      onKeyDown={event => moveFocus(event.currentTarget, event)}
      onFocusIn={event => enter(event.currentTarget, event.target as HTMLElement)}
      onFocusOut={() => setInside(false)}
    >
      <Page tree={tree} folder={tree.prefix} from={tree.prefix} />
    </ul>
  );
}

interface PageProps {
  tree: TreeProps;
  folder: Bytes;
  from: Bytes;
}

function Page({tree, folder, from}: PageProps) {
  const page = useLoad(signal => readPage(tree.rights, folder, from, signal), [from]);
  // Without the counts, the tree is still whole.
  const totals = useLoad(signal => countKeys(tree.rights, page.data?.entries ?? [], signal), [page.data]).data;
  const [continued, setContinued] = useState(false);
  const first = useRef<HTMLLIElement>(null);
  const listed = useRef(tree.listed);
  useEffect(() => {
    if (listed.current !== tree.listed) page.reload();
    listed.current = tree.listed;
  }, [tree.listed]);
  // A later page takes the place of the button that asked for it.
  useLayoutEffect(() => {
    if (from !== folder && document.activeElement?.closest('.tree')) first.current?.querySelector<HTMLElement>('.entry')?.focus();
  }, [Boolean(page.data)]);

  if (!page.data) return <li>{page.failure ? <Problem failure={page.failure} /> : <span class="entry muted">Loading…</span>}</li>;
  const {entries, next} = page.data;
  const whole = from === folder && !next;
  const top = folder === tree.prefix;
  return (
    <>
      {top && from === folder && page.failure && page.at && (
        <li>
          <Stale failure={page.failure} since={page.at} />
        </li>
      )}
      {entries.map(({key, folder: isFolder}, i) => {
        const name = show(key.slice(top ? 0 : folder.length)) || '(this folder)';
        return (
          <li key={key} ref={i === 0 ? first : null}>
            {isFolder ? (
              <Folder
                tree={tree}
                folder={key}
                parent={folder}
                name={name}
                total={totals?.get(key)}
                only={whole && entries.length === 1}
              />
            ) : (
              <a
                class="entry"
                tabIndex={-1}
                href={keyLink(key)}
                aria-current={key === tree.selected || undefined}
                onClick={() => tree.onFolder(folder)}
              >
                <span class="name">{name}</span>
              </a>
            )}
          </li>
        );
      })}
      {whole && entries.length === 0 && (
        <li>
          <Empty>{folder ? 'No key that you may read begins so.' : 'There are no keys that you may read.'}</Empty>
        </li>
      )}
      {next && continued && <Page tree={tree} folder={folder} from={next} />}
      {next && !continued && (
        <li>
          <Button class="entry more" tabIndex={-1} onClick={() => setContinued(true)}>
            Show more
          </Button>
        </li>
      )}
    </>
  );
}

interface FolderProps {
  tree: TreeProps;
  folder: Bytes;
  parent: Bytes;
  name: string;
  total?: number;
  /** There is nothing beside it. */
  only: boolean;
}

function Folder({tree, folder, parent, name, total, only}: FolderProps) {
  const holdsSelected = tree.selected.startsWith(folder);
  const [open, setOpen] = useState(only || holdsSelected || tree.opened.has(folder));
  useEffect(() => void (holdsSelected && setOpen(true)), [tree.selected]);
  const toggle = () => {
    setOpen(!open);
    tree.opened[open ? 'delete' : 'add'](folder);
    tree.onFolder(open ? parent : folder);
  };
  return (
    <>
      <Button class="entry folder" tabIndex={-1} aria-expanded={open} onClick={toggle}>
        <span class="name">{name}</span>
        <span class="muted">{total !== undefined && count(total)}</span>
      </Button>
      {open && (
        <ul>
          <Page tree={tree} folder={folder} from={folder} />
        </ul>
      )}
    </>
  );
}
