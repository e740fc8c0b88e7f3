// The Pipeline view: what is wrong and how to mend it, then each pipeline and its partitions.

import { allows } from "./access.js";
import { today } from "./clock.js";
import { command, withCommands } from "./commands.js";
import { conflictMend, conflictTable } from "./conflicts.js";
import { link } from "./controls.js";
import { deadLetterPanels } from "./dead-letters.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { UNKNOWN, capitalised, counted, moment, number, shellOption } from "./format.js";
import { content, empty, locked, panel, unavailableSince } from "./panel.js";
import { read } from "./readings.js";
import { badge, caption, footnote, name, table } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./panel.js").Content} Content */
/** @typedef {import("./widgets.js").Tone} Tone */
/**
 * Null means not known throughout.
 * @typedef {{cause: string, from: number, to: number, noticedAt: string, skipped: number}} Gap
 * @typedef {{lag: number | null, rejected: number | null}} Progress
 * @typedef {Progress & {topic: string, partition: number, state: string, cause: string | null,
 *   position: number | null, end: number | null, lastRecordAt: string | null, gaps: Gap[]}} Partition
 * @typedef {import("./conflicts.js").Conflicts} Conflicts
 * @typedef {Progress & {name: string, group: string | null, lostAt: string | null, notes: string[], conflicts: Conflicts | null,
 *   unusedSources: {topic: string, field: string, source: string}[], partitions: Partition[]}} Projection
 * @typedef {{state: string, subject: string, cause: string, mend: string}} Problem
 * @typedef {{state: string, checkedAt: string, problems: Problem[], stores: Record<string, {state: string}>,
 *   projections: Projection[]}} Status
 */

/** @type {Record<string, [Tone, string] | undefined>} The states of problems and of partitions, the worst first. */
const STATES = {
  stopped: ["bad", "Stopped"],
  stalled: ["bad", "Stalled"],
  behind: ["warn", "Behind"],
  unavailable: ["bad", "Unavailable"],
  unknown: ["", "Not known"],
  gap: ["bad", "Gap"],
  capped: ["bad", "Score capped"],
  evicted: ["bad", "Keys evicted"],
  overlap: ["bad", "May count twice"],
  missing: ["warn", "Topic missing"],
  differing: ["warn", "Settings differ"],
  outdated: ["warn", "Catalog outdated"],
  unmatched: ["warn", "Objective matches nothing"],
  reading: ["good", "Reading"],
};

/** @type {(state: string) => Element} */
const stateBadge = (state) => badge(...(STATES[state] ?? ["warn", state]));

/** @type {(problems: Problem[]) => string | undefined} */
const worstOf = (problems) => Object.keys(STATES).find((each) => problems.some(({ state }) => state === each)) ?? problems.at(0)?.state;

/** @type {() => Status | undefined} For what other views say of the pipelines, if the token allows it. */
export const readStatusIfAllowed = () => (allows("status") ? read("admin/status", 5000).data : undefined);

/** @type {(status?: Status) => Element} Whether new events reach the figures, which only the status tells. */
export function progressBadge(status) {
  const state = status ? (worstOf(status.problems) ?? "reading") : "unknown";
  if (state === "stopped" || state === "stalled" || state === "behind") return badge(STATES[state]?.[0] ?? "warn", `Pipeline ${state}`);
  return state === "unknown" ? badge("", "Connected") : badge("good", "Live");
}

/** @type {(address: import("./address.js").Address) => Child[]} */
export function pipelineView(address) {
  if (!allows("status")) return [html("div", { class: "column wide" }, panel({ id: "health", title: "Pipeline" }, locked()))];
  /** @type {import("./readings.js").Reading<Status>} */
  const reading = read("admin/status");
  const tools = [csvButton(reading.path, ["pipelines", today()])];
  const chosen = reading.data?.projections.find((each) => each.name === address.pipeline);
  return [
    html("div", { class: "column" },
      panel({ id: "health", title: "Health" }, content(reading, (status) => health(status, reading.outage))),
      panel({ id: "pipelines", title: "Pipelines", tools }, content(reading, (status) => pipelines(status, chosen))),
      chosen && panel({ id: "partitions", title: `Partitions of ${chosen.name}` }, content(reading, () => partitions(chosen)))),
    html("div", { class: "column" }, deadLetterPanels()),
  ];
}

/** @type {(subject: string, state: Element, cause: string, ...mend: Child[]) => Element} */
const finding = (subject, state, cause, ...mend) =>
  html("article", { class: "entry" },
    html("header", {}, html("h3", {}, subject), state),
    html("p", {}, cause),
    html("p", { class: "mend" }, html("strong", {}, "Mend: "), mend));

/** @type {(status: Status, outage?: import("./readings.js").Outage) => Content} */
function health({ state, checkedAt, stores, problems, projections }, outage) {
  const used = Object.entries(stores).filter(([, store]) => store.state !== "unused");
  const findings = [
    ...problems.map(({ state, subject, cause, mend }) =>
      finding(subject, state === "unavailable" ? badge("bad", unavailableSince(outage)) : stateBadge(state), cause, ...withCommands(mend))),
    ...projections.flatMap(suspicions),
    ...projections.flatMap(conflictFindings),
  ];
  return {
    state: "ok",
    body: [
      html("p", { class: "badges" },
        state === "ok" ? badge("good", "Healthy") : badge("warn", "Degraded"),
        used.map(([store, { state }]) => (state === "ok" ? badge("", `${capitalised(store)} answers`) : badge("bad", `${capitalised(store)} unavailable`)))),
      ...findings,
      footnote(!findings.length && "No store or pipeline has a problem. ", `Checked ${moment(checkedAt)}.`),
    ],
  };
}

/** @type {(projection: Projection) => Element[]} What may make figures wrong though the pipeline runs. */
function suspicions({ name, lostAt, unusedSources }) {
  const ranking = /^rankings\.(.*)/.exec(name)?.[1];
  const unused = unusedSources.map(({ topic, field, source }) =>
    finding(name, badge("warn", "Unused source"), `${source}, the source of ${field} in ${topic}, has never had a value. It is probably misspelt.`,
      "correct it in the settings, and try them on a sample: ",
      command(`tallyd replay sample.jsonl ${ranking ? shellOption("--ranking", ranking) : shellOption("--mapping", topic)} --dry-run`)));
  if (!lostAt) return unused;
  return [...unused, finding(name, badge("warn", "Data lost"), `Its store was found emptied on ${moment(lostAt)}. The topics were read again; what came from files is gone.`,
    "rebuild it, with the files that you had replayed at the end of this command: ", command(`tallyd replay --rebuild ${shellOption("--only", name)} --force`))];
}

/** @type {(projection: Projection) => Element[]} */
function conflictFindings({ name: pipeline, conflicts }) {
  if (!conflicts?.count) return [];
  const cause = `Records contradict each other in ${counted(conflicts.count, "id")}. The earliest record of each counts.`;
  const entry = finding(pipeline, badge("warn", "Conflicts"), cause, ...conflictMend());
  entry.append(conflictTable(pipeline, conflicts.latest));
  return [entry];
}

/** @type {(status: Status, chosen?: Projection) => Content} */
function pipelines({ projections, problems }, chosen) {
  if (!projections.length) return empty("No pipeline is switched on");
  const rows = projections.map(({ name, group, lag, rejected, partitions }) => {
    const own = problems.filter(({ subject }) => subject === name);
    const gaps = partitions.flatMap((partition) => partition.gaps).length;
    // Gaps are stored with the positions, so without a position they may just not have been read.
    const areGapsKnown = gaps > 0 || lag != null || partitions.some(({ position }) => position != null);
    return {
      key: name,
      isChosen: name === chosen?.name,
      cells: [
        link({ pipeline: name }, name, { class: "whole-row", "data-reveal": "partitions" }),
        group == null && !own.length ? badge("", "Files only") : stateBadge(worstOf(own) ?? (lag == null ? "unknown" : "reading")),
        number(lag),
        areGapsKnown ? html("span", { class: own.some(({ state }) => state === "gap") ? "bad" : null }, number(gaps)) : UNKNOWN,
        number(rejected),
      ],
    };
  });
  return {
    state: "ok",
    body: [
      table("Pipelines", "stacked", ["Pipeline", "State", "Lag", "Gaps", "Rejected"], rows),
      ...projections.flatMap(({ name, notes }) => notes.map((note) => footnote(`${name}: `, ...withCommands(note)))),
      footnote(`Lag is in records. A pipeline’s name leads to its partitions and gaps. Rejected counts all so far, resolved or not. ${UNKNOWN} means not known.`),
    ],
  };
}

/** @type {(projection: Projection) => Content} */
function partitions({ name: pipeline, group, partitions }) {
  const ranking = /^rankings\.(.*)/.exec(pipeline)?.[1];
  if (!partitions.length) return empty("No partitions", group == null ? "It is fed from files only." : "Its topics are missing, or Kafka cannot be reached.");
  const rows = partitions.map((each) => ({
    key: placeOf(each),
    cells: [html("div", {}, name(placeOf(each)), each.cause && html("small", {}, name(each.cause))), stateBadge(each.state),
      ...[each.position, each.lag, each.rejected].map(number), moment(each.lastRecordAt)],
  }));
  const gaps = partitions.flatMap((partition) => partition.gaps.map((gap) => gapNote(partition, gap)));
  return {
    state: "ok",
    body: [
      caption(`Consumer group ${group}`),
      table("Partitions", "stacked", ["Partition", "State", "Position", "Lag", "Rejected", "Last record"], rows),
      ...gaps,
      gaps.length > 0 && footnote("If a file holds just the missing events: ", command(`tallyd replay FILE --add${ranking ? ` ${shellOption("--ranking", ranking)}` : ""}`)),
    ],
  };
}

/** @type {(partition: Partition) => string} */
const placeOf = ({ topic, partition }) => `${topic}:${partition}`;

/** @type {(partition: Partition, gap: Gap) => Element} A record. While a gap is a problem, the Health panel raises it. */
function gapNote(partition, { cause, from, to, noticedAt, skipped }) {
  const what = cause === "retention"
    ? `Kafka deleted the records from offset ${number(from)} up to ${number(to)} before they were counted.`
    : `The topic was recreated or truncated at position ${number(from)}; reading began again at ${number(to)}, and passed over ${counted(skipped, "older record")}.`;
  return footnote(html("strong", {}, `Gap in ${placeOf(partition)}, noticed ${moment(noticedAt)}. `), what);
}
