// A board's rows, in the terms of the board's kind of score, and how far they can be trusted.

import { RESERVATIONS } from "./boards.js";
import { qualified, whyStale } from "./caveats.js";
import { link } from "./controls.js";
import { detailsLine } from "./details.js";
import { html } from "./dom.js";
import { counted, decimal, moment, number } from "./format.js";
import { empty, unavailable, unavailableSince } from "./panel.js";
import { bar, name, notice, table } from "./widgets.js";

/** @typedef {import("./boards.js").Board} Board */
/** @typedef {import("./boards.js").Ranking} Ranking */
/** @typedef {import("./boards.js").Row} Row */
/** @typedef {import("./panel.js").Content} Content */
/** @typedef {{heading: string, meaning: string}} Terms */

/** @type {Record<string, Terms>} */
const SCORE_TERMS = {
  sum: { heading: "Total", meaning: "The sum of each item’s values" },
  max: { heading: "Highest", meaning: "Each item’s highest value" },
  min: { heading: "Lowest", meaning: "Each item’s lowest value" },
  average: { heading: "Average", meaning: "The average of each item’s values" },
  latest: { heading: "Latest", meaning: "Each item’s latest value" },
  distinct: { heading: "Distinct", meaning: "How many distinct values each item has" },
};
const RESERVATION_TERMS = { heading: "Reservations", meaning: "Reservations that were made and not cancelled" };

/** @type {(ranking: Ranking) => Terms} */
export const termsOf = (ranking) => (ranking.name === RESERVATIONS ? RESERVATION_TERMS : SCORE_TERMS[ranking.score]);

/** @type {(ranking: Ranking) => string} How the ranking ranks. */
export function rulesOf(ranking) {
  const sentences = [`${termsOf(ranking).meaning}, ${ranking.order === "ascending" ? "lowest" : "highest"} first.`];
  if (ranking.ties === "first") sentences.push("Of equal scores, the earlier ranks higher.");
  if (ranking.minCount > 1) sentences.push(`An item needs ${number(ranking.minCount)} values to be listed.`);
  return sentences.join(" ");
}

/** @type {(board: Board) => string} */
export const outOf = ({ total }) => (total ? ` of ${number(total)}` : "");

/**
 * Says how far a ranking's answer can be trusted.
 * @param {import("./readings.js").Reading<unknown>} reading
 * @param {import("./boards.js").Heading & {isFallback?: boolean}} answer
 * @param {Content} content Its state is "empty" if the answer has no figures.
 * @returns {Content}
 */
export function trusted(reading, answer, content) {
  if (content.state === "loading") return content;
  if (answer.state === "building") return { state: "partial", body: empty("Being put together", "This board appears in a moment.").body };
  if (answer.state !== "unavailable") return qualified(answer, answer.state === "stale", content);

  const why = whyStale(answer);
  if (content.state === "empty") return unavailable(reading, why);
  const standIn = answer.isFallback ? "This is not a ranking: the newest accommodations stand in, without scores." : "These are the last figures that were read.";
  return { state: "unavailable", body: [notice("bad", `${unavailableSince(reading.outage)}.`, `${why} ${standIn}`), ...content.body] };
}

/** @type {(label: string, ranking: Ranking, rows: Row[], chosenItem?: string) => Element} */
export function rowTable(label, ranking, rows, chosenItem) {
  // A long bar reads as a good score.
  const longestBar = ranking.order === "ascending" ? null : Math.max(...rows.map(({ score }) => Math.abs(Number(score))));
  // Where no row has an earlier rank, the period before is empty or not known, and "new" would mislead.
  const hasMoves = rows.some(({ previousRank }) => previousRank != null);
  return table(label, "board", ["Rank", "Item", hasMoves ? "Move" : "", termsOf(ranking).heading], rows.map((row) => ({
    key: row.item,
    isChosen: row.item === chosenItem,
    cells: [row.score != null && number(row.rank), itemCell(row), hasMoves && movement(row), scoreCell(ranking, row, longestBar)],
  })));
}

/** @type {(row: Row) => Element} */
function itemCell({ item, label, details }) {
  const remarks = [label != null && `id ${item}`, detailsLine(details)].filter(Boolean);
  return html("div", {}, link({ item }, name(label ?? item), { "data-reveal": "item" }), html("small", {}, name(remarks.join(" · "))));
}

/** @type {(ranking: Ranking, row: Row, longestBar: number | null) => Element} */
function scoreCell(ranking, { score, count, reachedAt }, longestBar) {
  // A distinct score is its own count.
  const hasCount = count != null && ranking.score !== "distinct";
  return html("div", {},
    html("strong", { class: "score" }, decimal(score, ranking.decimals)),
    hasCount && html("small", { class: "count" }, countText(ranking, count)),
    reachedAt && html("small", { class: "reached" }, moment(reachedAt)),
    longestBar != null && score != null && bar(Number(score) / longestBar));
}

/** @type {(ranking: Ranking, count: number) => string} "Total of 3" would read as a second score. */
const countText = (ranking, count) =>
  (ranking.score === "sum" ? `from ${counted(count, "value")}` : `${termsOf(ranking).heading.toLowerCase()} of ${number(count)}`);

/** @type {(row: Row) => Element} */
function movement({ rank, previousRank }) {
  if (previousRank == null) return html("span", { class: "move new", title: "No rank in the period before" }, "new");
  const [tone, sign] = rank < previousRank ? ["good", "▲"] : rank > previousRank ? ["bad", "▼"] : ["muted", "="];
  const before = `Rank ${number(previousRank)} in the period before`;
  return html("span", { class: `move ${tone}`, role: "img", title: before, "aria-label": before },
    sign, rank !== previousRank && ` ${number(Math.abs(rank - previousRank))}`);
}
