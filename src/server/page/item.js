// One item: its rank, what its catalog says of it, and its neighbours.

import { absence } from "./absence.js";
import { subjectOf } from "./board-controls.js";
import { readAround, takesDate } from "./boards.js";
import { now, today, wallClock } from "./clock.js";
import { link } from "./controls.js";
import { detailsList } from "./details.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { number } from "./format.js";
import { content, panel } from "./panel.js";
import { outOf, rowTable, trusted } from "./rows.js";
import { caption, footnote, name } from "./widgets.js";

/** @typedef {import("./boards.js").Board} Board */
/** @typedef {import("./boards.js").Choice} Choice */

/** @type {(choice: Choice, board?: Board) => (string | undefined)[]} The parts of the name of a board's file. */
export function fileNameOf({ ranking, period, at, segment, filters }, board) {
  const start = takesDate(period) ? (board?.from ?? at) : undefined;
  const time = period === "hour" ? (start ?? wallClock(now())).slice(0, 13) : (start ?? today()).slice(0, 10);
  return [ranking.name, period, time, segment, ...filters];
}

/** @type {(choice: Choice, item: string) => Element} */
export function itemPanel(choice, item) {
  const { ranking } = choice;
  const reading = readAround(choice, item);
  const label = reading.data?.standing?.label;
  const frame = {
    id: "item",
    title: [name(label ?? item), label != null && html("small", {}, name(`id ${item}`))],
    subject: [...subjectOf(choice), item],
    tools: [
      reading.data?.standing && csvButton(reading.path, [...fileNameOf(choice, reading.data), `around ${item}`]),
      link({ item: null, q: null, found: null }, "Close", { class: "button small", "data-reveal": "search" }),
    ],
  };

  return panel(frame, content(reading, (board) => {
    const row = board.standing;
    if (!row) return trusted(reading, board, absence(choice, (wider) => readAround(wider, item), "Not on this board", "If an item has this id, it"));
    const body = [
      caption(html("strong", {}, `Rank ${number(row.rank)}${outOf(board)}`), board.covers),
      row.details && detailsList(row.details, ranking.fields ?? []),
      row.details === null && footnote("The catalog has no entry for this item."),
      rowTable("Neighbours", ranking, board.items.map((each) => ({ ...each, details: undefined })), row.item),
    ];
    return trusted(reading, board, { state: "ok", body });
  }));
}
