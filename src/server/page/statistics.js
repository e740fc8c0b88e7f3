// One answer about a form, as charts.

import { html, svg } from "./dom.js";
import { counted, day, moment, number, percent } from "./format.js";
import { bar, caption, placeholder, scroller, table } from "./widgets.js";

/**
 * @typedef {{key: string, count: number, ratio?: number}} Bucket
 * @typedef {{totalApplicants: number, masked: boolean, breakdownSize: number, roundedTo: number,
 *   calculatedAt: string, results: {dimension: string, buckets: Bucket[]}[]}} Statistics
 */

/** Each breakdown's heading, and the words for those of its keys that are not the events' text. */
const BREAKDOWNS = [
  { dimension: "GENDER", heading: "Gender", words: { MALE: "Male", FEMALE: "Female", OTHER: "Other", UNKNOWN: "Unknown" } },
  { dimension: "ADMISSION_YEAR", heading: "Admission year", words: { OLDER: "Earlier", UNKNOWN: "Unknown" } },
  { dimension: "FACULTY", heading: "Faculty", words: { UNKNOWN: "Unknown" } },
];

/** @type {(statistics: Statistics) => import("./panel.js").View} */
export function statisticsView(statistics) {
  const state = statistics.masked ? "masked" : statistics.totalApplicants > 0 ? "ok" : "empty";
  return { state, content: () => content(statistics) };
}

/** @type {(statistics: Statistics) => import("./dom.js").Child[]} */
function content({ totalApplicants, masked, breakdownSize, roundedTo, calculatedAt, results }) {
  /** @type {(dimension: string) => Bucket[]} */
  const bucketsOf = (dimension) => results.find((result) => result.dimension === dimension)?.buckets ?? [];
  const days = bucketsOf("DAILY_APPLICATIONS");
  const top = [
    caption(html("strong", { class: "total" }, counted(totalApplicants, "applicant")), `as of ${moment(calculatedAt)}`),
    totalApplicants > 0 && days.length > 0 && dailyChart(days),
  ];
  if (masked) {
    const why = "Gender, admission year and faculty are withheld until more people have applied.";
    return [...top, placeholder("locked", "Masked for privacy", why)];
  }
  if (totalApplicants === 0) return [...top, placeholder("", "No applicants yet")];
  return [
    ...top,
    html("p", { class: "coverage", "data-key": "coverage" },
      breakdownSize === totalApplicants
        ? `Breakdown of all ${counted(breakdownSize, "applicant")}.`
        : `Breakdown of ${counted(breakdownSize, "applicant")}, released in steps for privacy.`,
      roundedTo > 1 && ` Counts are rounded down to multiples of ${roundedTo}.`),
    ...BREAKDOWNS.map(({ dimension, heading, words }) =>
      breakdown(heading, bucketsOf(dimension), new Map(Object.entries(words)))),
  ];
}

/** @type {(heading: string, buckets: Bucket[], words: Map<string, string>) => Element} */
function breakdown(heading, buckets, words) {
  const rows = buckets.map(({ key, count, ratio = 0 }) =>
    html("tr", { "data-key": key },
      html("th", { scope: "row" }, words.get(key) ?? key),
      html("td", {}, bar(ratio)),
      html("td", {}, number(count)),
      html("td", { class: "muted" }, percent(ratio))));
  return html("div", { "data-key": heading },
    html("h4", {}, heading),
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
    html("h4", {}, "Applications by day ", html("span", { class: "muted" }, summary)),
    svg("svg", { viewBox: `0 0 ${days.length} ${peak.count}`, preserveAspectRatio: "none", "aria-hidden": "true" }, columns),
    caption(day(days[0].key), days.length > 1 && day(days[days.length - 1].key)),
    html("details", {},
      html("summary", {}, "As a table"),
      scroller("Applications by day", table(["Day", "Applicants"], days.map(({ key, count }) => [day(key), number(count)])))));
}
