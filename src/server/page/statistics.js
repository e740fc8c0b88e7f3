// One answer about a form, as charts.

import { staleNotice } from "./caveats.js";
import { html, svg } from "./dom.js";
import { counted, day, moment, number, percent } from "./format.js";
import { bar, caption, name, notice, placeholder, table } from "./widgets.js";

/**
 * @typedef {{key: string, count: number, ratio?: number}} Bucket
 * @typedef {{buckets: Bucket[], withheld: number | null}} Breakdown
 * @typedef {{title?: string | null, totalApplicants: number, masked: boolean, breakdownSize: number, roundedTo: number,
 *   truncated: boolean, stale: boolean, calculatedAt: string, results: (Breakdown & {dimension: string})[],
 *   questions: (Breakdown & {key: string, label: string | null})[]}} Statistics
 */

const OTHERS = { OTHER: "Other", UNKNOWN: "Unknown" };
/** Each breakdown's heading, and the words for those of its keys that are not the events' text. */
const BREAKDOWNS = [
  { dimension: "GENDER", heading: "Gender", words: { MALE: "Male", FEMALE: "Female", ...OTHERS } },
  { dimension: "ADMISSION_YEAR", heading: "Admission year", words: { OLDER: "Earlier", ...OTHERS } },
  { dimension: "FACULTY", heading: "Faculty", words: OTHERS },
];

/** @type {(answer: Statistics, isPublic: boolean) => import("./panel.js").Content} */
export function statistics({ totalApplicants, masked, breakdownSize, roundedTo, truncated, stale, calculatedAt, results, questions }, isPublic) {
  /** @type {(dimension: string) => Breakdown} */
  const resultOf = (dimension) => results.find((result) => result.dimension === dimension) ?? { buckets: [], withheld: null };
  const days = resultOf("DAILY_APPLICATIONS").buckets;
  const top = [
    caption(html("strong", { class: "total" }, counted(totalApplicants, "applicant")), `as of ${moment(calculatedAt)}`),
    stale && staleNotice({ reasons: ["counting-stopped"] }),
    truncated && notice("warn", "Partial.", "Something is left out: the smallest faculties, the days without applicants, or questions that cannot be read."),
    totalApplicants > 0 && days.length > 0 && dailyChart(days),
  ];
  if (masked) {
    return { state: "masked", body: [...top, placeholder("locked", "Masked for privacy", "The breakdown is withheld until more people have applied.")] };
  }
  if (totalApplicants === 0) return { state: "empty", body: [...top, placeholder("", "No applicants yet")] };
  // Equal sizes do not make the public breakdown current: one person may have left and another come.
  const coverage = isPublic
    ? `Breakdown of the ${counted(breakdownSize, "applicant")} at the last release step, which may be earlier than now.`
    : `Breakdown of all ${counted(breakdownSize, "applicant")}.`;
  const scale = { people: breakdownSize, roundedTo };
  return {
    state: stale ? "stale" : truncated ? "partial" : "ok",
    body: [
      ...top,
      html("p", { class: "coverage", "data-key": "coverage" }, coverage, roundedTo > 1 && ` Counts are ranges, and groups of ${roundedTo} or fewer are not shown.`),
      ...BREAKDOWNS.map(({ dimension, heading, words }) => breakdown(heading, resultOf(dimension), words, scale)),
      ...questions.map((question) => breakdown(question.label ?? question.key, question, { OTHER: "Other", UNKNOWN: "No answer" }, scale)),
    ],
  };
}

/** @typedef {{people: number, roundedTo: number}} Scale */

/** @type {(count: number, scale: Scale) => number[]} The true count, or the least and the most that a rounded one stands for. */
function bounds(count, { people, roundedTo }) {
  if (roundedTo === 1) return [count];
  // A count never says that everybody is in one bucket, so the highest range takes that case in.
  return [count + 1, count + roundedTo + 1 >= people ? people : count + roundedTo];
}

/** @type {(heading: string, breakdown: Breakdown, words: object, scale: Scale) => Element} */
function breakdown(heading, { buckets }, words, scale) {
  const wordFor = new Map(Object.entries(words));
  /** @type {(texts: string[]) => string} */
  const range = (texts) => [...new Set(texts)].join("–");
  const rows = buckets.map(({ key, count, ratio = 0 }) =>
    html("tr", { "data-key": key },
      html("th", { scope: "row" }, name(wordFor.get(key) ?? key)),
      html("td", {}, bar(ratio)),
      html("td", {}, range(bounds(count, scale).map((bound) => number(bound)))),
      html("td", { class: "muted" }, scale.roundedTo > 1 ? `over ${percent(ratio)}` : percent(ratio))));
  return html("div", { "data-key": heading },
    html("h3", {}, name(heading)),
    rows.length
      ? html("table", { class: "breakdown", "aria-label": heading }, html("tbody", {}, rows))
      : html("p", { class: "muted" }, "No group is large enough to be shown."));
}

/** @type {(days: Bucket[]) => Element} */
function dailyChart(days) {
  const peak = days.reduce((most, bucket) => (bucket.count > most.count ? bucket : most));
  // Columns that are thinner than a pixel have no room for space between them.
  const gap = days.length > 100 ? 0 : days.length > 6 ? 0.12 : 0.3;
  const columns = days.flatMap(({ key, count }, i) =>
    count === 0 ? [] : svg("rect", { x: i + gap, y: peak.count - count, width: 1 - 2 * gap, height: count },
      svg("title", {}, `${day(key)}: ${number(count)}`)));
  const summary = `most: ${number(peak.count)} on ${day(peak.key)}`;
  return html("div", { class: "daily", "data-key": "daily" },
    html("h3", {}, "Applications by day ", html("small", {}, summary)),
    svg("svg", { viewBox: `0 0 ${days.length} ${peak.count}`, preserveAspectRatio: "none", "aria-hidden": "true" }, columns),
    caption(day(days[0].key), days.length > 1 && day(days[days.length - 1].key)),
    html("details", {},
      html("summary", {}, "As a table"),
      table("Applications by day", "", ["Day", "Applicants"], days.map(({ key, count }) => ({ key, cells: [day(key), number(count)] })))));
}
