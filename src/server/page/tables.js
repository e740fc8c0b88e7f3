// Reads and joins the server's CSV files. A cell stays as the server wrote it, with its quotes and its guards for
// spreadsheets.

/** @typedef {Map<string, string>} TableRow Cells by the names of their columns. */

const BYTE_ORDER_MARK = "\ufeff";
/** A cell, and the comma or line break after it. */
const CELL = /((?:"[^"]*")+|[^,\r]*)(,|\r\n)/gy;

/** @type {(csv: string) => TableRow[]} Reading a response as text has already dropped the byte-order mark. */
export function rowsOf(csv) {
  /** @type {string[][]} */
  const lines = [];
  let cells = [];
  for (const [, cell, separator] of csv.matchAll(CELL)) {
    cells.push(cell);
    if (separator === ",") continue;
    lines.push(cells);
    cells = [];
  }
  return lines.slice(1).map((line) => new Map(lines[0].map((column, i) => [column, line[i]])));
}

/** @type {(row: TableRow, column: string) => string | undefined} A member of the whole answer, not of the row's element. */
export const answerCell = (row, column) => row.get(`answer.${column}`) ?? row.get(column);

/** @type {(rows: TableRow[]) => Blob} The pages of one list can differ in their columns. */
export function fileOf(rows) {
  /** @type {Set<string>} */
  const found = new Set();
  for (const row of rows) {
    for (const column of row.keys()) found.add(column);
  }
  const columns = [...found];
  const lines = rows.map((row) => `${columns.map((column) => row.get(column) ?? "").join(",")}\r\n`);
  return new Blob([BYTE_ORDER_MARK, `${columns.join(",")}\r\n`, ...lines], { type: "text/csv" });
}
