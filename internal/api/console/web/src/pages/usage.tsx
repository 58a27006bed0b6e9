// What quoin top shows, and the quotas.

import {useState} from 'preact/hooks';
import {slowRead} from '../api/client';
import {useRights} from '../api/rights';
import {link, type PageProps, prefixLink, timelineLink} from '../app/router';
import {type Bytes, fromWire, plain, show, toWire} from '../lib/bytes';
import {count, type Int64, number, plural, size} from '../lib/format';
import {usePoll} from '../lib/load';
import {Card, Choice, Empty, Tile} from '../ui/controls';
import {Notice, Shown} from '../ui/notice';
import {type Column, Table} from '../ui/table';
import type {Row, Top} from './usage/api';
import {Fullness, Quotas} from './usage/quotas';
import './usage/usage.css';

const watchMilliseconds = 1000;
// Each call walks every key under the prefix.
const pause = 4000;
const limit = 25;

const usageLink = (prefix: Bytes) => link('usage', '', {prefix});
const space = (row: Row) => number(row.size_bytes) + number(row.history_bytes);
const calls = (row: Row) => number(row.reads) + number(row.writes) + number(row.events);

export function UsagePage({route}: PageProps) {
  const prefix = route.params.get('prefix') ?? '';
  return (
    <Shown of={useRights()}>
      {({root}) => (
        <>
          {root ? <Usage prefix={prefix} /> : <Notice kind="plain">Only root is shown the space and the traffic of all.</Notice>}
          <Quotas root={root} here={prefix} />
        </>
      )}
    </Shown>
  );
}

function Path({prefix}: {prefix: Bytes}) {
  const parts = [...prefix.matchAll(/\/?[^/]+\/?|\//g)];
  return (
    <div class="row apart path">
      <p>
        <a href={usageLink('')}>Every key</a>
        {parts.map(({0: part, index}) => (
          <span key={index}>
            {' › '}
            <a class="key" href={usageLink(prefix.slice(0, index) + part)}>
              {show(part)}
            </a>
          </span>
        ))}
      </p>
      <div class="row">
        <a href={prefixLink(prefix)}>Browse</a>
        <a href={timelineLink({prefix})}>Timeline</a>
      </div>
    </div>
  );
}

const orders = ['Largest', 'Busiest'] as const;

function Usage({prefix}: {prefix: Bytes}) {
  const request = {prefix: toWire(prefix), depth: 1, interval_ms: watchMilliseconds, limit};
  const top = usePoll(signal => slowRead('quoin/top', request, {signal, deadline: 20_000}), pause, [prefix]);
  const [order, setOrder] = useState<(typeof orders)[number]>('Largest');
  return (
    <div>
      <Path prefix={prefix} />
      <Shown of={top}>
        {top => {
          const {total = {}, prefixes = [], clients = [], missing, seconds} = top;
          const weight = order === 'Largest' ? space : calls;
          const rows = prefixes.toSorted((a, b) => weight(b) - weight(a) || space(b) - space(a));
          return (
            <>
              {missing && <Notice kind="warn">The traffic of {plain(missing.join(', '))} is not counted: no answer came.</Notice>}
              <div class="tiles">
                <Tile title="Keys" value={count(total.keys)}>
                  {size(total.size_bytes)} with their values
                </Tile>
                <Tile title="History" value={size(total.history_bytes)}>
                  {plural(total.history_revisions, 'old revision')}
                </Tile>
                <Tile title="Calls" value={`${count(Math.round((number(total.reads) + number(total.writes)) / seconds))}/s`}>
                  {size(number(total.traffic_bytes) / seconds)}/s, sampled for {seconds} s
                </Tile>
              </div>
              <Card
                title="By prefix"
                actions={<Choice label="Order" options={orders} chosen={order} onChange={order => setOrder(order)} />}
              >
                {rows.length === 0 ? <Empty>There is nothing here.</Empty> : <Prefixes rows={rows} top={top} prefix={prefix} />}
                {rows.length >= limit && (
                  <p class="muted">
                    Only the {limit} largest and the {limit} busiest are listed.
                  </p>
                )}
              </Card>
              <Card title="By client">
                {clients.length === 0 ? (
                  <Empty>No client used these keys during the sample.</Empty>
                ) : (
                  <Table
                    rows={clients}
                    rowKey={row => row.name ?? ''}
                    columns={[
                      {title: 'Client', cell: row => <span class="name">{show(fromWire(row.name))}</span>},
                      ...traffic(seconds),
                    ]}
                  />
                )}
              </Card>
            </>
          );
        }}
      </Shown>
    </div>
  );
}

function traffic(seconds: number): Column<Row>[] {
  const rate = (n?: Int64) => count(Math.round(number(n) / seconds));
  return [
    {title: 'Reads/s', number: true, cell: row => rate(row.reads)},
    {title: 'Writes/s', number: true, cell: row => rate(row.writes)},
    {title: 'Events/s', number: true, cell: row => rate(row.events)},
    {title: 'Traffic/s', number: true, cell: row => size(number(row.traffic_bytes) / seconds)},
  ];
}

function Prefixes({rows, top: {total = {}, quotas = [], seconds}, prefix}: {rows: Row[]; top: Top; prefix: Bytes}) {
  const percent = (bytes?: Int64) => (100 * number(bytes)) / (space(total) || 1);
  const name = (row: Row) => {
    const group = fromWire(row.name);
    if (group === prefix) return <span class="muted">keys directly here</span>;
    return (
      <a class="key" href={usageLink(group)}>
        {show(group)}
      </a>
    );
  };
  const share = (row: Row) => (
    <svg
      class="share"
      viewBox="0 0 100 1"
      preserveAspectRatio="none"
      role="img"
      aria-label={`${Math.round(percent(`${space(row)}`))}%`}
    >
      <rect width={percent(row.size_bytes)} height="1" />
      <rect class="history" x={percent(row.size_bytes)} width={percent(row.history_bytes)} height="1" />
    </svg>
  );
  const quota = (row: Row) => {
    const own = quotas.find(quota => quota.prefix === row.name);
    return own && <Fullness quota={own} />;
  };
  return (
    <Table
      rows={rows}
      rowKey={row => row.name ?? ''}
      columns={[
        {title: 'Prefix', cell: name},
        {title: 'Share', cell: share},
        {title: 'Keys', number: true, cell: row => count(row.keys)},
        {title: 'Size', number: true, cell: row => <span class="size">{size(row.size_bytes)}</span>},
        {title: 'History', number: true, cell: row => <span class="accent">{size(row.history_bytes)}</span>},
        {title: 'Quota', number: true, cell: quota},
        ...traffic(seconds),
      ]}
    />
  );
}
