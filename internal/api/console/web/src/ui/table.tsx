import type {ComponentChildren} from 'preact';

export interface Column<Row> {
  title: string;
  /** It is set flush right. */
  number?: boolean;
  cell(row: Row): ComponentChildren;
}

interface Props<Row> {
  columns: Column<Row>[];
  rows: readonly Row[];
  /** A row that keeps its key keeps its elements, and so the focus. */
  rowKey(row: Row): string;
}

/** Table becomes a list of labelled blocks where it has little room. */
export function Table<Row>({columns, rows, rowKey}: Props<Row>) {
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map(({title, number}) => (
              <th key={title} scope="col" class={number ? 'number' : undefined}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map(row => (
            <tr key={rowKey(row)}>
              {columns.map(({title, number, cell}) => (
                <td key={title} data-title={title} class={number ? 'number' : undefined}>
                  <div>{cell(row)}</div>
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
