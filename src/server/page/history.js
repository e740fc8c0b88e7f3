// An item's score and rank, period by period, as a chart.

import { TO_THE_TOP } from "./board-controls.js";
import { readHistory, takesDate } from "./boards.js";
import { whyPartial } from "./caveats.js";
import { figure, roundTicks } from "./chart.js";
import { DAY, HOUR, now, today, wallClock } from "./clock.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { UNKNOWN, day, decimal, minute, number } from "./format.js";
import { content, empty, panel } from "./panel.js";
import { termsOf, trusted } from "./rows.js";
import { footnote, notice, table } from "./widgets.js";

/** @typedef {import("./boards.js").Choice} Choice */
/** @typedef {import("./boards.js").HistoryPoint} HistoryPoint */
/** @typedef {import("./boards.js").Ranking} Ranking */

const MOST_TIME_TICKS = 5;
/** A catalog ranks each period from a copy of its board. If 30 boards are too large for that, so many are asked for. */
const FEW_PERIODS = 5;
/** @type {Record<string, number>} */
const PERIOD_LENGTHS = { hour: HOUR, day: DAY, week: 7 * DAY, month: 30 * DAY, year: 365 * DAY };
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 12 });

/** @type {(choice: Choice) => string | undefined} A window and `all` have no history, so a calendar period stands in. */
function periodOfHistory({ ranking, period }) {
  if (takesDate(period)) return period;
  return ranking.periods.includes("day") ? "day" : ranking.periods.find(takesDate);
}

/** @type {(period: string, from: string) => string} */
function periodName(period, from) {
  const date = day(from.slice(0, 10));
  if (period === "hour") return minute(from);
  if (period === "week") return `Week of ${date}`;
  if (period === "month") return date.replace(/^\d+ /, "");
  return period === "year" ? from.slice(0, 4) : date;
}

/** @type {(period: string, from: string) => string} */
function tickText(period, from) {
  if (period === "hour") return from.slice(11, 16);
  return period === "day" || period === "week" ? day(from.slice(0, 10)).slice(0, -5) : periodName(period, from);
}

/**
 * The history ends now, and so stays put while its points are chosen. It ends at the board's date, as `to` then says, if
 * it would not reach back to that date.
 * @param {Choice} choice
 * @param {string} item
 * @returns {{reading: import("./readings.js").Reading<import("./boards.js").History>, to?: string, isShortened?: boolean}}
 */
function readAroundDate(choice, item) {
  const { period, at } = choice;
  const latest = readHistory(choice, item);
  if (latest.error?.code === "BOARDS_TOO_LARGE") {
    const end = at ?? `${wallClock(now()).slice(0, 13)}:00`;
    const endAsUtc = Date.parse(end.includes("T") ? `${end.slice(0, 16)}Z` : `${end}T12:00Z`) || now();
    const from = new Date(endAsUtc - (FEW_PERIODS - 1) * PERIOD_LENGTHS[period]).toISOString().slice(0, 16);
    return { reading: readHistory(choice, item, { from, to: at }), to: at, isShortened: true };
  }

  const firstStart = latest.data?.points[0]?.from ?? "";
  const isEarlier = at && at < firstStart.slice(0, at.length);
  return isEarlier ? { reading: readHistory(choice, item, { to: at }), to: at } : { reading: latest };
}

/** @type {(choice: Choice, item: string) => import("./dom.js").Child} */
export function historyPanel(boardChoice, item) {
  const period = periodOfHistory(boardChoice);
  if (!period) return null;
  const choice = { ...boardChoice, period };
  const { ranking, segment, filters } = choice;

  const { reading, to, isShortened } = readAroundDate(choice, item);
  const fileName = [ranking.name, `history of ${item}`, period, `to ${to ?? today()}`, segment, ...filters];
  const frame = { id: "history", title: "History", tools: [reading.data && csvButton(reading.path, fileName)] };

  return panel(frame, content(reading, (history) => {
    const points = history.points.filter(({ reasons, score }) => score != null || !reasons?.includes("expired"));
    const remark = (points.length < history.points.length && footnote("Earlier periods are no longer kept."))
      || (isShortened && footnote("The boards are too large for a longer history."));
    const partial = partialNotice(points);
    if (!points.some(({ score }) => score != null)) {
      const ends = [points.at(0), points.at(-1)].flatMap((point) => (point ? periodName(period, point.from) : []));
      const text = ends.length > 0 && `It is not listed in any period from ${ends.join(" to ")}.`;
      return trusted(reading, history, { state: "empty", body: [partial, ...empty("No scores", text).body, remark] });
    }

    const openPoint = points.findLast(({ from }) => !to || Date.parse(from) + PERIOD_LENGTHS[period] > now());
    const body = [partial, historyChart(choice, points, openPoint), remark, historyTable(choice, points, openPoint)];
    return trusted(reading, history, { state: partial ? "partial" : "ok", body });
  }));
}

/** @type {(points: HistoryPoint[]) => Element | null} */
function partialNotice(points) {
  const reasons = [...new Set(points.map(whyPartial))].filter(Boolean);
  return reasons.length ? notice("warn", "Partial.", `A hollow point is of a period that is not complete. ${reasons.join(" ")}`) : null;
}

/** @type {(ranking: Ranking, point: HistoryPoint) => string} */
function scoreText(ranking, point) {
  if (point.score != null) return decimal(point.score, ranking.decimals);
  return whyPartial(point) ? "not known" : "no score";
}

/** @type {(choice: Choice, points: HistoryPoint[], openPoint?: HistoryPoint) => Element} At least one point has a score. */
function historyChart({ ranking, period, at }, points, openPoint) {
  const times = points.map(({ from }) => Date.parse(from));
  const halfStep = (times[1] - times[0]) / 2 || 1;
  const tickEvery = Math.ceil(points.length / MOST_TIME_TICKS);
  const scores = points.flatMap(({ score }) => (score == null ? [] : Number(score)));
  // An amount is seen against 0. Results such as lap times differ by too little for that.
  const isAmount = ranking.score === "sum" || ranking.score === "distinct";
  const spanned = isAmount ? [0, ...scores] : scores;
  const isDateInChart = at && at.slice(0, 10) <= today();
  const chosen = isDateInChart ? points.findLast(({ from }) => from.slice(0, at.length) <= at) : undefined;

  return figure({
    id: "history",
    heading: `${termsOf(ranking).heading}, by ${period}`,
    label: "The item’s history. Enter shows the board of this period.",
    lines: ["p50"],
    points: points.map((point, i) => ({
      time: times[i],
      values: point.score == null ? [] : [Number(point.score)],
      isPartial: Boolean(whyPartial(point)),
      isOpen: point === openPoint,
    })),
    from: times[0] - halfStep,
    to: times[times.length - 1] + halfStep,
    maxGap: Infinity,
    timeTicks: points.flatMap(({ from }, i) => ((points.length - 1 - i) % tickEvery ? [] : { at: times[i], text: tickText(period, from) })),
    valueTicks: roundTicks(Math.min(...spanned), Math.max(...spanned), (value) => compact.format(value), 10 ** -ranking.decimals),
    marked: chosen && Date.parse(chosen.from),
    describe: (index) => {
      const point = points[index];
      const rank = point.rank == null ? "" : ` · rank ${number(point.rank)}`;
      return { when: `${periodName(period, point.from)}${point === openPoint ? ", so far" : ""}`, figures: [scoreText(ranking, point) + rank] };
    },
    choose: (index) => ({ ...TO_THE_TOP, period, date: points[index].from.slice(0, period === "hour" ? 16 : 10) }),
    reveals: "item",
  });
}

/** @type {(choice: Choice, points: HistoryPoint[], openPoint?: HistoryPoint) => Element} */
function historyTable({ ranking, period }, points, openPoint) {
  const rows = points.toReversed().map((point) => ({
    key: point.from,
    cells: [
      html("div", {}, periodName(period, point.from), point === openPoint && ", so far", whyPartial(point) && html("small", {}, "partial")),
      point.rank == null ? UNKNOWN : number(point.rank),
      scoreText(ranking, point),
    ],
  }));
  return html("details", { "data-key": "table" }, html("summary", {}, "As a table"), table("History", "", ["Period", "Rank", termsOf(ranking).heading], rows));
}
