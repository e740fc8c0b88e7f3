// The Rankings view: a board, a search among its items, one item with its history, and whether an id is counted.

import { namesIn, pinInAddress } from "./access.js";
import { countIn, encode } from "./address.js";
import { boardControls, choiceIn, subjectOf } from "./board-controls.js";
import { RESERVATIONS, boardRoute, mostRows, readBoard, readRankings } from "./boards.js";
import { pagerLinks } from "./controls.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { explainPanel } from "./explain.js";
import { moment, number } from "./format.js";
import { historyPanel } from "./history.js";
import { fileNameOf, itemPanel } from "./item.js";
import { content, empty, panel } from "./panel.js";
import { outOf, rowTable, rulesOf, trusted } from "./rows.js";
import { readSearch, searchPanel } from "./search.js";
import { caption, footnote } from "./widgets.js";

/** @typedef {import("./address.js").Address} Address */
/** @typedef {import("./boards.js").Choice} Choice */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./panel.js").Content} Content */

const PAGE = 20;

/** @type {(ranking: string) => string} */
const titleOf = (ranking) => (ranking === RESERVATIONS ? "Popular accommodations" : ranking);

/** @type {(address: Address) => Child[]} */
export function rankingsView(address) {
  const list = readRankings();
  const rankings = list.data ?? [];
  // A link with further state but no ranking means the first, whoever opens it.
  const isStart = Object.keys(address).every((key) => key === "view");
  const namedInToken = namesIn("rankings").map((name) => name.split("/")[0]);
  const own = isStart ? rankings.find((each) => namedInToken.includes(each.name)) : undefined;
  if (own) pinInAddress({ ranking: own.name });
  const ranking = address.ranking ? rankings.find((each) => each.name === address.ranking) : (own ?? rankings[0]);
  const chooser = rankings.length > 0 && html("nav", { class: "chips wide", "aria-label": "Rankings" },
    rankings.map((each) => html("a", {
      href: `#${encode({ view: "rankings", ranking: each.name })}`,
      "aria-current": each === ranking ? "true" : null,
    }, titleOf(each.name))));
  if (!ranking) {
    const missing = address.ranking
      ? empty("No such ranking is open to you", "It is not declared, or it needs a token that covers it.")
      : empty("No rankings", "None is declared, or none is public.");
    return [chooser, html("div", { class: "column wide" }, panel({ id: "board", title: "Rankings" }, content(list, () => missing)))];
  }

  const choice = choiceIn(ranking, address);
  const search = address.q ? readSearch(choice, address.q, countIn(address.found)) : null;
  const item = address.item ?? search?.onlyItem;
  return [
    chooser,
    html("div", { class: "column", "data-key": "main" }, boardPanel(choice, countIn(address.offset), item)),
    html("div", { class: "column", "data-key": "side" },
      searchPanel(choice, search, item),
      item && itemPanel(choice, item),
      item && historyPanel(choice, item),
      ranking.hasIds && explainPanel(choice, address.id)),
  ];
}

/** @type {(choice: Choice, offset: number) => Content} */
function noRows({ segment, filters }, offset) {
  if (offset > 0) return empty("Past the end of the board");
  if (filters.length) return empty("Nothing to rank", "No item with a score in this period passes the filters. A value must match exactly, letter case included.");
  return empty("Nothing to rank", `No item is listed for this ${segment ? "segment in this " : ""}period.`);
}

/** @type {(choice: Choice, offset: number, chosenItem?: string) => Element} */
function boardPanel(choice, offset, chosenItem) {
  const { ranking } = choice;
  // One row more than is shown tells whether there is a next page.
  const reading = readBoard(choice, { offset, limit: PAGE + 1 });
  const frame = {
    id: "board",
    title: [titleOf(ranking.name), html("small", {}, rulesOf(ranking))],
    subject: subjectOf(choice),
    tools: [csvButton(boardRoute(choice), fileNameOf(choice, reading.data), { boardPageRows: mostRows(ranking) })],
    controls: boardControls(choice, reading.data),
  };

  return panel(frame, content(reading, (board) => {
    const rows = board.items.slice(0, PAGE);
    /** @type {Content} */
    const shown = rows.length ? { state: "ok", body: [rowTable("Board", ranking, rows, chosenItem)] } : noRows(choice, offset);
    const range = rows.length > 0 && `${number(offset + 1)}–${number(offset + rows.length)}${outOf(board)}.`;
    const body = [
      caption(board.isFallback ? "Newest accommodations" : board.covers, `as of ${moment(board.calculatedAt)}`),
      ...shown.body,
      html("div", { class: "pager", "data-key": "pager" }, footnote(range, " ", board.remark), pagerLinks("offset", offset, PAGE, board.items.length)),
    ];
    return trusted(reading, board, { state: shown.state, body });
  }));
}
