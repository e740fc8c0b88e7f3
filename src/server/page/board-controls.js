// The controls that choose a board of a ranking: its period, its date, its segment and its filters.

import { allows, segmentsOpenIn } from "./access.js";
import { route } from "./api.js";
import { RESERVATIONS, readBoard, takesDate, todayOn } from "./boards.js";
import { now, wallClock } from "./clock.js";
import { dateField, field, form, link, menu, tabs, timeField } from "./controls.js";
import { FILTER_PREFIX, isWebAddress, valuesOf } from "./details.js";
import { html } from "./dom.js";
import { capitalised } from "./format.js";
import { read } from "./readings.js";

/** @typedef {import("./address.js").Address} Address */
/** @typedef {import("./boards.js").Board} Board */
/** @typedef {import("./boards.js").Choice} Choice */
/** @typedef {import("./boards.js").Ranking} Ranking */
/** @typedef {import("./dom.js").Child} Child */

const MOST_SEGMENTS = 1000;
/** A filter suggests the values that occur in so many rows at the top of the board. */
const ROWS_FOR_SUGGESTIONS = 200;
const SUGGESTIONS_REFRESH_MS = 30_000;
/** The keys of the address that count rows, and mean nothing on another board. */
const POSITIONS = ["offset", "found"];

/** Changes of the address that go to the top of the board and of the search's matches. */
export const TO_THE_TOP = Object.fromEntries(POSITIONS.map((key) => [key, null]));

/** @type {(ranking: Ranking) => string[]} The segments to which the token confines a ranking, if it does. */
export const onlySegmentsOf = (ranking) => (ranking.public || allows("rankings", ranking.name) ? [] : segmentsOpenIn(ranking.name));

/** @type {(ranking: Ranking, address: Address) => Choice} */
export function choiceIn(ranking, address) {
  const period = address.period ?? ranking.periods[0];
  const filterKeys = Object.keys(address).filter((key) => key.startsWith(FILTER_PREFIX) && ranking.name !== RESERVATIONS);
  return {
    ranking,
    period,
    at: takesDate(period) ? address.date : undefined,
    segment: address.segment ?? onlySegmentsOf(ranking).at(0),
    filters: filterKeys.sort().map((key) => `${key.slice(FILTER_PREFIX.length)}:${address[key]}`),
  };
}

/** @type {(choice: Choice) => unknown[]} */
export const subjectOf = ({ ranking, period, at, segment, filters }) => [ranking.name, period, at, segment, filters];

/** @type {(choice: Choice) => import("./address.js").Parameters} Changes of the address that drop all filters. */
export const withoutFilters = ({ filters }) =>
  ({ ...TO_THE_TOP, ...Object.fromEntries(filters.map((filter) => [FILTER_PREFIX + filter.split(":")[0], null])) });

/** @type {(choice: Choice, board?: Board) => Child[]} */
export function boardControls(choice, board) {
  const { ranking, period, at } = choice;
  const periods = ranking.periods.map((each) => ({
    text: capitalised(each),
    changes: { ...TO_THE_TOP, period: each, date: takesDate(each) ? at?.slice(0, 10) : null },
    isChosen: each === period,
  }));
  return [
    tabs("Period", periods),
    takesDate(period) && form({ clears: POSITIONS }, periodField(choice, board)),
    at && link({ ...TO_THE_TOP, date: null }, period === "hour" ? "Now" : "Today", { class: "button", "data-key": "now" }),
    segmentField(choice),
    choice.filters.length > 0 && link(withoutFilters(choice), "Clear filters", { class: "button", "data-key": "unfilter" }),
    filterFields(choice),
  ];
}

/** @type {(choice: Choice, board?: Board) => Element} A declared ranking's board tells the ranking's calendar. */
function periodField({ period, at }, board) {
  if (period !== "hour") return dateField("Date", "date", at?.slice(0, 10) ?? todayOn(board));
  if (at?.includes("T")) return timeField("Hour", "date", at);
  const serverHour = at ? `${at}T00:00` : `${wallClock(now()).slice(0, 13)}:00`;
  return timeField("Hour", "date", board?.from ?? serverHour);
}

/** @type {(choice: Choice) => Child} */
function segmentField({ ranking, period, at, segment }) {
  const options = { clears: POSITIONS };
  if (ranking.name === RESERVATIONS) return form(options, field("Region", "segment", segment, { placeholder: "All regions" }));
  if (!ranking.segments.length) return null;
  const ownSegments = onlySegmentsOf(ranking);
  if (ownSegments.length) return form(options, menu("Segment", "segment", segment, ownSegments.map((each) => [each, each])));
  /** @type {{segment: string, total: number}[]} */
  const segments = read(route(["rankings", ranking.name, "segments"], { period, at, limit: MOST_SEGMENTS }), 10_000).data?.segments ?? [];
  return form(options, segments.length === MOST_SEGMENTS
    ? field("Segment", "segment", segment, { placeholder: `${ranking.segments[0]}:…` })
    : menu("Segment", "segment", segment, [["", "Overall"], ...segments.map(/** @returns {[string, string]} */ (each) => [each.segment, each.segment])]));
}

/** @type {(choice: Choice) => Child} A field for each of the catalog's fields, but for those that hold web addresses. */
function filterFields(choice) {
  const { fields = [] } = choice.ranking;
  if (!fields.length) return null;
  const topRows = readBoard({ ...choice, filters: [] }, { limit: ROWS_FOR_SUGGESTIONS }, SUGGESTIONS_REFRESH_MS).data?.items ?? [];

  const inputs = [];
  for (const name of fields) {
    const chosen = choice.filters.find((filter) => filter.startsWith(`${name}:`))?.slice(name.length + 1);
    const suggestions = [...new Set(topRows.flatMap(({ details }) => valuesOf(details, name)))].sort();
    if (!chosen && suggestions.length > 0 && suggestions.every(isWebAddress)) continue;

    const list = `suggestions-${name}`;
    inputs.push(html("div", { "data-key": name },
      field(name, FILTER_PREFIX + name, chosen, { list, placeholder: "Any" }),
      html("datalist", { id: list }, suggestions.map((value) => html("option", { value })))));
  }
  const summary = choice.filters.length ? `Only ${choice.filters.join(" and ")}` : "Filter by the catalog’s fields";
  return html("details", { class: "filters", "data-key": `filters of ${choice.ranking.name}` },
    html("summary", {}, html("bdi", {}, summary)),
    form({ button: "Apply", clears: POSITIONS }, ...inputs));
}
