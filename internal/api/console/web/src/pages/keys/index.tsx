// The keys page: a search and the tree, beside one key or a live watch.

import {useEffect, useLayoutEffect, useRef, useState} from 'preact/hooks';
import {type Rights, useRights} from '../../api/rights';
import {go, historyLink, keyLink, link, type PageProps, prefixLink, timelineLink} from '../../app/router';
import {type Bytes, fromText, show, toText} from '../../lib/bytes';
import {Button, Choice, Empty} from '../../ui/controls';
import {Age, Shown} from '../../ui/notice';
import {Feed} from './feed';
import {History} from './history';
import './keys.css';
import {NewKey} from './new';
import {Tree} from './tree';
import {Value} from './value';

const typingPause = 200;

export function KeysPage({route}: PageProps) {
  return <Shown of={useRights()}>{rights => <Browser route={route} rights={rights} />}</Shown>;
}

function Browser({route, rights}: PageProps & {rights: Rights}) {
  const key = route.subject;
  const view = route.params.get('view');
  const linked = route.params.get('prefix');
  const [prefix, setPrefix] = useState(linked ?? '');
  const [folder, setFolder] = useState<Bytes | null>(null);
  const [listed, setListed] = useState(Date.now);
  const [creating, setCreating] = useState(false);
  const opened = useRef(new Set<Bytes>()).current;
  const search = useRef<HTMLInputElement>(null);
  const pane = useRef<HTMLElement>(null);
  const typing = useRef<number>(undefined);
  const refresh = () => setListed(Date.now());
  const narrow = (to: Bytes) => {
    setPrefix(to);
    setFolder(null);
    refresh();
  };

  useLayoutEffect(() => {
    if (linked === undefined || !search.current) return;
    search.current.value = toText(linked) ?? show(linked);
    narrow(linked);
  }, [linked]);
  useEffect(() => setCreating(false), [route]);
  // In one column, the pane is below the tree.
  useEffect(() => void (key && pane.current?.scrollIntoView({block: 'nearest'})), [key]);
  useEffect(() => {
    const jump = (event: KeyboardEvent) => {
      if (event.key !== '/' || (event.target as Element).closest('input, dialog, .editor')) return;
      event.preventDefault();
      search.current?.focus();
    };
    addEventListener('keydown', jump);
    return () => removeEventListener('keydown', jump);
  }, []);

  const watching = view === 'watch';
  const scope = folder ?? prefix;
  return (
    <div class="columns">
      <section class="card browser" aria-label="Keys">
        <input
          ref={search}
          type="search"
          placeholder="Search by prefix"
          aria-label="Search by prefix"
          spellcheck={false}
          autocapitalize="none"
          onInput={({currentTarget: {value}}) => {
            clearTimeout(typing.current);
            typing.current = setTimeout(() => narrow(fromText(value)), typingPause);
          }}
        />
        <div class="row">
          <Button
            aria-pressed={watching}
            onClick={() => go(watching ? prefixLink(prefix) : link('keys', '', {prefix, view: 'watch'}))}
          >
            Watch
          </Button>
          <Button onClick={refresh}>Refresh</Button>
          {rights.write.length > 0 && <Button onClick={() => setCreating(true)}>New key</Button>}
        </div>
        <Tree key={prefix} prefix={prefix} rights={rights} selected={key} opened={opened} listed={listed} onFolder={setFolder} />
        <p class="row apart muted footnote">
          <a href={timelineLink({prefix: scope})} title="Its changes, and undo, export, import and delete">
            Timeline of {scope ? <code>{show(scope)}</code> : 'all keys'}
          </a>
          <span>
            listed <Age since={listed} /> ago
          </span>
        </p>
      </section>
      <section ref={pane} class="card pane" aria-label={watching ? 'Watch' : 'Key'}>
        {watching && <Feed key={prefix} prefix={prefix} rights={rights} />}
        {!watching && !key && <Empty>Choose a key, or watch the prefix for changes.</Empty>}
        {!watching && key && (
          <div key={key}>
            <div class="row apart">
              <h2 class="title">
                <code>{show(key)}</code>
              </h2>
              <Choice
                label="View"
                options={['Value', 'History']}
                chosen={view === 'history' ? 'History' : 'Value'}
                onChange={name => go(name === 'History' ? historyLink(key) : keyLink(key))}
              />
            </div>
            {view === 'history' ? (
              <History name={key} rights={rights} onChange={refresh} />
            ) : (
              <Value name={key} rights={rights} onChange={refresh} />
            )}
          </div>
        )}
      </section>
      {creating && <NewKey prefix={scope} onCreate={refresh} onClose={() => setCreating(false)} />}
    </div>
  );
}
