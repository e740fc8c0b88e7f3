// Says why a board lacks an item, by looking for the item on wider boards.

import { onlySegmentsOf, withoutFilters } from "./board-controls.js";
import { RESERVATIONS } from "./boards.js";
import { link } from "./controls.js";
import { html } from "./dom.js";
import { number } from "./format.js";
import { empty, loading } from "./panel.js";
import { isLoading } from "./readings.js";

/** @typedef {import("./boards.js").Choice} Choice */
/** @typedef {import("./boards.js").Row} Row */
/** @typedef {import("./panel.js").Content} Content */
/** @typedef {(choice: Choice) => import("./readings.js").Reading<import("./boards.js").Board>} Look Looks for the item on a board. */

/** @type {(board?: import("./boards.js").Board) => Row | undefined} */
const foundIn = (board) => (board?.isFallback ? undefined : (board?.standing ?? board?.items[0]));

/** @type {(board?: import("./boards.js").Board) => string} A search can find several items. */
const othersIn = (board) => (board && !board.standing && board.items.length > 1 ? " Further items match there too." : "");

/** @type {(row: Row) => Element} */
const nameOf = ({ item, label }) => html("bdi", {}, label ?? item);

/** @type {(choice: Choice, look: Look, heading: string, subject: string) => Content} `heading` and `subject` are for an item that no board has. */
export function absence(choice, look, heading, subject) {
  const { ranking, segment, filters } = choice;
  if (filters.length) {
    const unfiltered = look({ ...choice, filters: [] });
    if (isLoading(unfiltered)) return loading();
    const row = foundIn(unfiltered.data);
    const clear = link(withoutFilters(choice), "Clear filters", { class: "button" });
    if (row) return empty("Left out by the filters", [nameOf(row), ` has rank ${number(row.rank)} without them.`, othersIn(unfiltered.data)], clear);
  }

  if (segment && !onlySegmentsOf(ranking).length) {
    const overall = look({ ...choice, segment: undefined, filters: [] });
    if (isLoading(overall)) return loading();
    const row = foundIn(overall.data);
    if (row) return onlyElsewhere(choice, row, othersIn(overall.data));
  }
  return empty(heading, otherCauses(choice, subject));
}

/** @type {(choice: Choice, overallRow: Row, others: string) => Content} */
function onlyElsewhere(choice, overallRow, others) {
  const { ranking, segment } = choice;
  const overallRank = `Overall it has rank ${number(overallRow.rank)}.${others}`;
  const showOverall = link({ ...withoutFilters(choice), segment: null }, "Show the overall board", { class: "button" });
  if (ranking.name === RESERVATIONS) {
    return empty("Not in this region", [nameOf(overallRow), " is not in ", html("bdi", {}, segment), `. ${overallRank}`], showOverall);
  }
  const tooFew = ranking.minCount > 1 ? `, or fewer than ${number(ranking.minCount)} values there` : "";
  return empty("No score in this segment", [nameOf(overallRow), " has no score in ", html("bdi", {}, segment), `${tooFew}. ${overallRank}`], showOverall);
}

/** @type {(choice: Choice, subject: string) => string} */
function otherCauses({ ranking, segment }, subject) {
  const isBuiltIn = ranking.name === RESERVATIONS;
  const place = segment ? `in this ${isBuiltIn ? "region" : "segment"} in this period` : "in this period";
  const causes = [
    `has no score ${place}`,
    ranking.score === "sum" && !isBuiltIn && "has a total of 0",
    ranking.minCount > 1 && `has fewer than ${number(ranking.minCount)} values`,
    ranking.fields && "is hidden by the catalog",
    isBuiltIn && "is not listed",
  ];
  return `${subject} ${causes.filter(Boolean).join(", or ")}.`;
}
