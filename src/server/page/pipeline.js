// The state of the stores and of each consumer.

import { get } from "./api.js";
import { byId, html } from "./dom.js";
import { UNKNOWN, counted, moment, number } from "./format.js";
import { Panel } from "./panel.js";
import { badge, caption, figure, notice, placeholder, scroller, table } from "./widgets.js";

/**
 * Null means not known throughout.
 * @typedef {{cause: string, from: number, to: number, noticedAt: string, skipped: number}} Gap
 * @typedef {{lag: number | null, rejected: number | null, stopped: string | null}} Progress
 * @typedef {Progress & {topic: string, partition: number, position: number | null,
 *   end: number | null, lastRecordAt: string | null, gaps: Gap[]}} Partition
 * @typedef {Progress & {name: string, group: string | null, missingTopics: string[],
 *   differingSettings: string[], lostAt: string | null, notes: string[],
 *   unusedSources: {topic: string, field: string, source: string}[], partitions: Partition[]}} Projection
 * @typedef {{state: string, error: string | null}} Store
 * @typedef {{state: string, checkedAt: string, stores: Record<string, Store>,
 *   projections: Projection[]}} Status
 */

export function startPipeline() {
  new Panel(byId("pipeline"), async (signal) => {
    const status = await get("admin/status", {}, signal);
    return { state: "ok", content: () => content(status) };
  }, { admin: true }).reload();
}

/** @type {(status: Status) => Element[]} */
function content({ state, checkedAt, stores, projections }) {
  return [
    caption(state === "ok" ? badge("good", "Healthy") : badge("warn", "Degraded"), `checked ${moment(checkedAt)}`),
    html("div", { class: "stores" }, Object.entries(stores).map(([name, each]) => each.state !== "unused" && store(name, each))),
    projections.length
      ? html("div", { class: "projections" }, projections.map(projection))
      : placeholder("", "No consumer is switched on"),
  ];
}

/** @type {(name: string, state: Element) => Element} */
const heading = (name, state) => html("header", {}, html("h3", {}, name), state);

/** @type {(name: string, store: Store) => Element} */
const store = (name, { state, error }) =>
  html("div", { class: "tile", "data-key": name },
    heading(name, state === "ok" ? badge("good", "Reachable") : badge("bad", "Unavailable")),
    error && html("p", { class: "bad" }, error));

/** @type {(projection: Projection) => Element} */
function verdict({ group, stopped, missingTopics, differingSettings, lag, partitions }) {
  if (stopped || partitions.some((partition) => partition.stopped)) return badge("bad", "Stopped");
  if (missingTopics.length) return badge("warn", "Waiting for a topic");
  if (differingSettings.length) return badge("warn", "Settings differ");
  if (group == null) return badge("", "Files only");
  if (lag == null) return badge("", "Lag not known");
  return lag > 0 ? badge("", "Behind") : badge("good", "Up to date");
}

/** @type {(projection: Projection) => Element} */
function projection(each) {
  const { name, group, stopped, missingTopics, differingSettings, lostAt, notes, unusedSources, lag, rejected, partitions } = each;
  const gaps = partitions.flatMap((partition) => partition.gaps.map((gap) => gapNotice(partition, gap)));
  // Gaps are stored with the positions, so without a position they may just not have been read.
  const gapsKnown = gaps.length > 0 || lag != null || partitions.some(({ position }) => position != null);
  return html("div", { class: "tile", "data-key": name },
    heading(name, verdict(each)),
    html("dl", { class: "figures" },
      figure("Lag (records)", lag == null ? "not known" : number(lag), lag == null ? "unknown" : ""),
      figure("Rejected", rejected == null ? "not known" : number(rejected), rejected == null ? "unknown" : rejected ? "warn" : ""),
      figure("Gaps", gapsKnown ? number(gaps.length) : "not known", gapsKnown ? (gaps.length ? "bad" : "") : "unknown")),
    stopped && notice("bad", "Stopped.", stopped),
    partitions.map((partition) =>
      partition.stopped && partition.stopped !== stopped && notice("bad", `${label(partition)} is stopped.`, partition.stopped)),
    missingTopics.length > 0 && notice("warn", "Missing in Kafka:", missingTopics.join(", ")),
    differingSettings.length > 0 && notice("warn", "Workers differ in:", differingSettings.join(", ")),
    lostAt && notice("bad", `Its data was lost by ${moment(lostAt)}.`, "The topics were read again; what came from files is gone."),
    unusedSources.map(({ topic, field, source }) =>
      notice("warn", `${source} has never had a value.`, `It is the source of ${field} in ${topic}. Is it misspelt?`)),
    notes.map((note) => html("p", { class: "footnote" }, note)),
    gaps,
    Boolean(rejected) && html("p", { class: "footnote" }, html("code", {}, "tallyd dead-letters"), " lists rejected records with their causes."),
    partitions.length > 0 &&
      html("details", {},
        html("summary", {}, `${counted(partitions.length, "partition")} in group ${group}`),
        scroller(`Partitions of ${name}`, table(
          ["Partition", "Position", "End", "Lag", "Rejected", "Last record"],
          partitions.map((partition) => [
            label(partition),
            ...[partition.position, partition.end, partition.lag, partition.rejected].map(number),
            moment(partition.lastRecordAt),
          ]))),
        html("p", { class: "footnote" }, `${UNKNOWN} means not known.`)));
}

/** @type {(partition: Partition) => string} */
const label = ({ topic, partition }) => `${topic}/${partition}`;

/** @type {(partition: Partition, gap: Gap) => Element} */
function gapNotice(partition, { cause, from, to, noticedAt, skipped }) {
  const what = cause === "retention"
    ? `Kafka deleted the records from offset ${number(from)} up to ${number(to)} before they were counted.`
    : `The topic was recreated or truncated at position ${number(from)}; reading began again at ${number(to)}, and passed over ${counted(skipped, "older record")}.`;
  return notice("bad", `Gap in ${label(partition)}.`, `${what} Noticed ${moment(noticedAt)}.`);
}
