// Saves a panel's figures as a file. A plain link could not carry the token, or read more than one page.

import { requestWithToken } from "./access.js";
import { encode } from "./address.js";
import { html, redraw, within } from "./dom.js";
import { number, sentence } from "./format.js";
import { answerCell, fileOf, rowsOf } from "./tables.js";

/** @typedef {import("./address.js").Parameters} Parameters */
/** @typedef {import("./tables.js").TableRow} TableRow */
/** @typedef {{tone: import("./widgets.js").Tone, heading: string, text: string}} Report */
/** @typedef {{rows: TableRow[], warning?: string}} Table */

const MAX_NAME_PART_LENGTH = 40;
const FORMS_PER_PAGE = 500;
/** How often a board is read while it keeps changing between its pages. */
const MAX_PASSES = 3;
/** The server repeats an answer for half a second. */
const PAUSE_BETWEEN_PASSES_MS = 600;

/** @type {Report | null} */
let report = null;
/** @type {Map<string, string>} What the button of each running download says, by its path. */
const progress = new Map();

/** @type {() => Report | null} What the reader should know of the last download. */
export const downloadReport = () => report;

/** @type {(newReport: Report | null) => void} */
export function setDownloadReport(newReport) {
  report = newReport;
  redraw();
}

/**
 * @param {string} path
 * @param {(string | false | null | undefined)[]} nameParts All that tells this file from others.
 * @param {{boardPageRows?: number, isFormList?: boolean, onlyFirst?: number | false}} options A board and the list of forms
 *   are read page by page. `onlyFirst` is set if the route gives only so many of the rows.
 * @returns {Element}
 */
export function csvButton(path, nameParts, { boardPageRows, isFormList, onlyFirst } = {}) {
  const parts = [...nameParts, onlyFirst && `first ${onlyFirst}`].flatMap((part) => (part ? namePart(part) : []));
  return html("button", {
    type: "button",
    class: "small",
    "data-csv": path,
    "data-file": `${parts.filter(Boolean).join("_")}.csv`,
    "data-board-page-rows": boardPageRows,
    "data-form-list": isFormList ? "" : null,
  }, progress.get(path) ?? (onlyFirst ? `CSV of the first ${number(onlyFirst)}` : "CSV"));
}

/** @type {(text: string) => string} Only letters, digits and hyphens. */
function namePart(text) {
  const words = text.match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
  return [...words.join("-")].slice(0, MAX_NAME_PART_LENGTH).join("");
}

/** @type {(path: string, more: Parameters) => string} */
const withParameters = (path, more) => `${path}${path.includes("?") ? "&" : "?"}${encode(more)}`;

/** @type {(path: string, page?: Parameters) => Promise<TableRow[]>} Rejects if the answer has no current figures. */
async function readRows(path, page = {}) {
  const csv = await requestWithToken(withParameters(path, { ...page, format: "spreadsheet" }), (response) => response.text());
  const rows = rowsOf(csv);
  const state = answerCell(rows[0], "state");
  if (state === "building") throw new Error("The board is being put together. Try again in a moment.");
  if (state === "unavailable") {
    const store = answerCell(rows[0], "reasons")?.includes("database-down") ? "The database" : "Redis";
    throw new Error(`${store} cannot be reached, so there are no figures to save.`);
  }
  return rows;
}

/**
 * Reads all pages of a board once, into `rowsByItem`.
 * @type {(path: string, pageRows: number, rowsByItem: Map<string, TableRow>) => Promise<boolean>} Whether the pages fit
 *   together. They do not if an item came, went, or moved to another page meanwhile.
 */
async function readBoardOnce(path, pageRows, rowsByItem) {
  /** @type {Set<number>} */
  const totals = new Set();
  for (let offset = 0; ; offset += pageRows) {
    const rows = await readRows(path, { offset, limit: pageRows });
    for (const row of rows) {
      const item = row.get("item") ?? row.get("accommodationId");
      if (item) rowsByItem.set(item, row);
    }

    const total = Number(answerCell(rows[0], "total"));
    totals.add(total);
    const hasMore = offset + pageRows < total;
    if (!hasMore) return totals.size === 1 && rowsByItem.size === total;
    progress.set(path, `Saving… ${Math.floor((100 * (offset + pageRows)) / total)}%`);
    redraw();
  }
}

/** @type {(path: string, pageRows: number) => Promise<Table>} */
async function readBoard(path, pageRows) {
  /** @type {Map<string, TableRow>} What one pass misses, another pass finds. */
  const ofAllPasses = new Map();
  for (let pass = 1; pass <= MAX_PASSES; pass++) {
    if (pass > 1) await new Promise((resume) => setTimeout(resume, PAUSE_BETWEEN_PASSES_MS));
    /** @type {Map<string, TableRow>} */
    const rowsByItem = new Map();
    const doPagesFit = await readBoardOnce(path, pageRows, rowsByItem);
    if (doPagesFit) return { rows: [...rowsByItem.values()] };
    for (const [item, row] of rowsByItem) ofAllPasses.set(item, row);
  }

  const rows = [...ofAllPasses.values()].sort((a, b) => Number(a.get("rank")) - Number(b.get("rank")));
  const warning = "The board kept changing while it was read. Each row is true at its own calculatedAt, so ranks may repeat, "
    + "and an item that kept moving may be missing. Save it again when it is quieter.";
  return { rows, warning };
}

/** @type {(path: string) => Promise<Table>} */
async function readFormList(path) {
  /** @type {Map<string, TableRow>} */
  const rowsByForm = new Map();
  /** @type {string | null} */
  let after = null;
  do {
    /** @type {Parameters} */
    const page = { after, limit: FORMS_PER_PAGE };
    for (const row of await readRows(path, page)) {
      const formId = row.get("formId");
      row.delete("next");
      if (formId) rowsByForm.set(formId, row);
    }
    // The table's `next` is written for a spreadsheet. A form that is added meanwhile only makes the pages overlap.
    /** @type {{next: string | null}} */
    const answer = await requestWithToken(withParameters(path, page), (response) => response.json());
    after = answer.next;
  } while (after != null);
  return { rows: [...rowsByForm.values()] };
}

/** @type {(button: HTMLElement) => Promise<Table>} */
async function readTable({ dataset: { csv: path = "", boardPageRows, formList } }) {
  if (boardPageRows) return readBoard(path, Number(boardPageRows));
  if (formList != null) return readFormList(path);
  return { rows: await readRows(path) };
}

/** @type {(button: HTMLElement) => Promise<Report | null>} */
async function download(button) {
  // The button shows another board if the reader goes on meanwhile.
  const fileName = button.dataset.file;
  const { rows, warning } = await readTable(button);
  if (!rows.length) return { tone: "warn", heading: "Nothing was saved.", text: "There are no rows." };

  const url = URL.createObjectURL(fileOf(rows));
  Object.assign(document.createElement("a"), { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
  return warning ? { tone: "warn", heading: "Saved, but not of one moment.", text: warning } : null;
}

/** @type {() => void} */
export function startDownloads() {
  document.addEventListener("click", async (event) => {
    const button = within(event, "[data-csv]");
    const path = button?.dataset.csv ?? "";
    if (!button || progress.has(path)) return;
    progress.set(path, "Saving…");
    setDownloadReport(null);
    try {
      setDownloadReport((await download(button)) ?? report);
    } catch (error) {
      setDownloadReport({ tone: "bad", heading: "The download failed.", text: sentence(/** @type {Error} */ (error).message) });
    } finally {
      progress.delete(path);
    }
  });
  addEventListener("hashchange", () => setDownloadReport(null));
}
