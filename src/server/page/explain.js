// "Is it counted?": what one id counts for, line by line, and which record decided.

import { allows } from "./access.js";
import { route } from "./api.js";
import { withoutFilters } from "./board-controls.js";
import { RESERVATIONS, readLabels, takesDate } from "./boards.js";
import { conflictMend, conflictTable } from "./conflicts.js";
import { field, form, link } from "./controls.js";
import { html } from "./dom.js";
import { counted, day, decimal, moment, number } from "./format.js";
import { content, locked, panel } from "./panel.js";
import { readStatusIfAllowed } from "./pipeline.js";
import { read } from "./readings.js";
import { bullets, footnote, name, notice, table } from "./widgets.js";

/** @typedef {import("./boards.js").Choice} Choice */
/** @typedef {import("./boards.js").Ranking} Ranking */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./format.js").Amount} Amount */
/**
 * @typedef {{rule: string, version: Amount | null, time: string | null, topic: string | null, partition: number | null,
 *   offset: number | null, file: string | null, record: number | null}} DecidingRecord
 * @typedef {{item: string, date: string, weight: Amount, segments: string[]}} Line
 * @typedef {{state: string, lines: Line[], decidedBy: DecidingRecord | null, inConflict?: boolean}} Explanation
 */

/** More ids might not fit in one address. */
const MOST_LABELS = 50;

/** @type {Record<string, string>} */
const RULES = {
  earliest: "the earliest record",
  version: "the greatest version",
  log: "the last record in the log",
  retraction: "a retraction",
};

/** @type {(choice: Choice, id?: string) => Element} */
export function explainPanel(choice, id) {
  const { ranking } = choice;
  const frame = { id: "explain", title: "Is it counted?" };
  if (!allows("rankings", ranking.name)) return panel(frame, locked());
  const controls = [form({ button: "Explain" }, field(ranking.name === RESERVATIONS ? "Reservation id" : "Id of an order or record", "id", id))];
  if (!id) return panel({ ...frame, controls }, { state: "empty", body: [footnote("Shows what one id counts for, if anything.")] });

  /** @type {import("./readings.js").Reading<Explanation>} */
  const reading = read(route(["admin", "rankings", ranking.name, "ids", id]));
  return panel({ ...frame, controls }, content(reading, (explanation) => {
    const { state, lines, decidedBy, inConflict } = explanation;
    if (state === "unknown") return { state: "ok", body: unknownId(ranking) };
    const decision = decidedBy && footnote("Decided by ", html("bdi", {}, decisionText(decidedBy)), ".");
    if (state === "retracted") return { state: "ok", body: [retraction(ranking, decidedBy), decision] };
    const verdict = notice("good", "Counted,", `with ${counted(lines.length, "line")}.`);
    return { state: "ok", body: [verdict, lineTable(choice, lines), decision, ...(inConflict ? conflict(ranking, lines) : [])] };
  }));
}

/** @type {(ranking: Ranking) => Child[]} tallyd stores nothing of a record that does not count, so the reasons look alike. */
function unknownId(ranking) {
  return [
    notice("warn", "Not counted.", "Nothing is stored under this id. Any of these may be why:"),
    bullets([
      ranking.name !== RESERVATIONS && ["Its record does not meet the ranking’s ", html("code", {}, "where"), ", or has no lines, and was ignored."],
      "Its record was rejected, and is among the dead letters in the Pipeline view.",
      "Its record has not arrived or has not been read yet, or the id is written differently.",
      "Its periods have expired.",
      "Its items were erased.",
    ]),
  ];
}

/** @type {(ranking: Ranking, decidedBy: DecidingRecord | null) => Element} */
function retraction(ranking, decidedBy) {
  if (ranking.name === RESERVATIONS) return notice("warn", "Not counted.", "It was cancelled.");
  if (decidedBy?.rule === "retraction") return notice("warn", "Not counted.", "It was retracted or deleted.");
  return notice("warn", "Not counted.", "Its newest record does not meet the ranking’s ", html("code", {}, "where"), ", or has no lines.");
}

/** @type {(record: DecidingRecord) => string} */
function decisionText({ rule, version, time, topic, partition, offset, file, record }) {
  const parts = [
    RULES[rule],
    version != null && `version ${version}`,
    time && `of ${moment(time)}`,
    offset != null && `offset ${offset} of ${topic ?? "an earlier topic"}:${partition}`,
    record != null && `record ${number(record)} of ${file ?? "a file"}`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** @type {(choice: Choice, lines: Line[]) => Element} Each item leads to a board on which its line counts, if one is known. */
function lineTable(choice, lines) {
  const { ranking } = choice;
  // A line has no hour, and may lie before a window.
  const period = ranking.periods.find((each) => takesDate(each) && each !== "hour") ?? ranking.periods.find((each) => each === "all");
  /** @type {(line: Line) => string | undefined} */
  const dateOf = ({ date }) => (period && takesDate(period) ? date : undefined);
  const firstBoard = { ranking, period: period ?? ranking.periods[0], at: dateOf(lines[0]), filters: [] };
  const labels = readLabels(firstBoard, lines.slice(0, MOST_LABELS).map(({ item }) => item));
  // A distinct value has no weight.
  const hasValues = ranking.score !== "distinct";

  const rows = lines.map((line, index) => {
    const { item, date, weight, segments } = line;
    const label = labels.get(item);
    const toBoard = { ...withoutFilters(choice), item, date: dateOf(line), period, segment: null };
    const itemCell = html("div", {},
      period ? link(toBoard, name(label ?? item), { "data-reveal": "item" }) : name(label ?? item),
      html("small", {}, name([label && `id ${item}`, ...segments].filter(Boolean).join(" · "))));
    return { key: String(index), cells: [itemCell, day(date), hasValues && decimal(weight, ranking.decimals)] };
  });
  return table("Lines", "", ["Item", "Date", hasValues ? "Value" : ""], rows);
}

/** @type {(ranking: Ranking, lines: Line[]) => Child[]} The status has both values of the latest conflicts, though not their ids. */
function conflict(ranking, lines) {
  const pipeline = `rankings.${ranking.name}`;
  const status = readStatusIfAllowed();
  const latest = status?.projections.find((projection) => projection.name === pipeline)?.conflicts?.latest ?? [];
  const related = latest.filter(({ item, date }) => lines.some((line) => line.item === item && line.date === date));
  return [
    notice("warn", "Conflict.", "Another record with this id says otherwise, and does not count."),
    related.length > 0 && footnote("The ranking’s latest conflicts over these items and dates:"),
    related.length > 0 && conflictTable(pipeline, related),
    html("p", { class: "mend" }, html("strong", {}, "Mend: "), conflictMend()),
  ];
}
