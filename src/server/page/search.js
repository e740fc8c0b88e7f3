// Finds items by name or id, among all items of a board.

import { absence } from "./absence.js";
import { subjectOf } from "./board-controls.js";
import { readAround, readBoard } from "./boards.js";
import { field, form, pagerLinks } from "./controls.js";
import { html } from "./dom.js";
import { counted } from "./format.js";
import { content, panel } from "./panel.js";
import { isLoading } from "./readings.js";
import { rowTable, trusted } from "./rows.js";
import { footnote } from "./widgets.js";

/** @typedef {import("./boards.js").Board} Board */
/** @typedef {import("./boards.js").Choice} Choice */
/**
 * @typedef {object} Search
 * @property {string} text
 * @property {number} offset
 * @property {import("./readings.js").Reading<Board>} matches
 * @property {import("./boards.js").Row} [exact] The row whose id is the very text.
 * @property {string} [onlyItem] The item that the text must mean.
 */

const PAGE = 8;

/** @type {(choice: Choice, text: string, offset: number) => Search} */
export function readSearch(choice, text, offset) {
  const matches = readBoard(choice, { q: text, offset, limit: PAGE + 1 });
  const byId = readAround(choice, text);
  if (isLoading(byId)) return { text, offset, matches: { ...matches, data: undefined, error: undefined } };

  const exact = byId.data?.standing ?? undefined;
  const rows = matches.data?.items ?? [];
  const onlyMatch = offset === 0 && rows.length === 1 ? rows[0] : undefined;
  return { text, offset, matches, exact, onlyItem: (exact ?? onlyMatch)?.item };
}

/** @type {(choice: Choice, search: Search | null, chosenItem?: string) => Element} */
export function searchPanel(choice, search, chosenItem) {
  const controls = [form({ button: "Find", clears: ["found"], finds: "item" }, field("Name or id", "q", search?.text))];
  const frame = { id: "search", title: "Find an item", controls };
  if (!search) return panel(frame, { state: "empty", body: [footnote("Searches the whole board, however far down the item is.")] });

  const { text, offset, matches, exact } = search;
  return panel({ ...frame, subject: [...subjectOf(choice), text] }, content(matches, (board) => {
    const others = board.items.slice(0, PAGE).filter(({ item }) => item !== exact?.item);
    const rows = exact && offset === 0 ? [exact, ...others] : others;
    if (!rows.length && offset === 0) {
      /** @type {import("./absence.js").Look} */
      const look = (wider) => readBoard(wider, { q: text, limit: 2 });
      return trusted(matches, board, absence(choice, look, "Nothing on this board matches", "If an item has this name or id, it"));
    }

    const isShownBelow = offset === 0 && rows.length === 1 && rows[0].item === chosenItem;
    if (isShownBelow) return trusted(matches, board, { state: "ok", body: [footnote("One item on this board matches.")] });

    const pager = html("div", { class: "pager", "data-key": "pager" },
      footnote(`Ranks are among the board’s ${counted(board.total ?? 0, "item")}.`),
      pagerLinks("found", offset, PAGE, board.items.length));
    return trusted(matches, board, { state: "ok", body: [rowTable("Matches", choice.ranking, rows, chosenItem), pager] });
  }));
}
