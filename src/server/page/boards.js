// Reads the accommodation ranking and the declared ones, whose routes differ, into one shape.

import { route } from "./api.js";
import { HOUR, foreignOffset, now, offsetOf, today } from "./clock.js";
import { counted, days, minute, number, span } from "./format.js";
import { read, readSetup } from "./readings.js";

/** The name of the accommodation ranking, as `tallyd explain` knows it. */
export const RESERVATIONS = "reservations";
const NEIGHBOURS = 3;

/** @type {Record<string, string>} What a board says of its score. A sum needs no words. */
const SCORE_REMARKS = {
  max: "Each item's greatest value.",
  min: "Each item's least value.",
  average: "Each item's average.",
  latest: "Each item's latest value.",
  distinct: "By distinct values.",
};

/** @template T @typedef {import("./readings.js").Reading<T>} Reading */
/**
 * @typedef {{name: string, periods: string[], segments: string[], decimals: number, score: string, order: string,
 *   public?: boolean}} Ranking
 */
/** @typedef {{ranking: Ranking, period: string, at?: string, segment?: string}} Choice */
/**
 * @typedef {{rank: number, item: string, label: string | null, score: number | null,
 *   previousRank: number | null, count?: number, details?: string}} Row
 * @typedef {{state: "ok" | "stale" | "building" | "unavailable" | "fallback", complete: boolean, covers: string,
 *   calculatedAt: string, total: number | null, items: Row[], remark?: string, from?: string | null}} Board
 */
/**
 * @typedef {{rank: number, accommodationId: string, score: number | null, previousRank: number | null,
 *   name: string | null, price: number | null, address: string | null, region: string | null}} Accommodation
 * @typedef {{from: string | null, to: string | null, calculatedAt: string, complete: boolean}} Heading
 * @typedef {Heading & Pick<Board, "state"> & {source: string, skipped?: number, items?: Accommodation[]}} Popular
 * @typedef {Heading & Pick<Board, "state" | "total"> & {items: (Omit<Row, "details"> & {details?: object | null})[]}} Declared
 */

/** @type {<A, B>(reading: Reading<A>, convert: (answer: A) => B) => Reading<B>} */
const converted = (reading, convert) => ({ ...reading, data: reading.data ? convert(reading.data) : undefined });

/** @type {() => Reading<Ranking[]>} Every ranking that the caller may see. */
export function readRankings() {
  /** @type {Reading<{rankings: Ranking[]}>} */
  const declared = read("rankings", 30_000);
  const setup = readSetup();
  if (!setup.data) return { ...setup, data: undefined };
  const periods = [...new Set(["day", "week", ...setup.data.rankingPeriods])];
  const reservations = { name: RESERVATIONS, periods, segments: [], decimals: 0, score: "sum", order: "descending" };
  const builtIn = setup.data.features.includes("ranking") ? [reservations] : [];
  return converted(declared, ({ rankings }) => [...builtIn, ...rankings]);
}

/** @type {(ranking: Ranking) => number} The most rows that one answer can have. */
export const mostRows = ({ name }) => (name === RESERVATIONS ? 100 : 1000);

/** @type {(choice: Choice) => import("./address.js").Parameters} */
const queryOf = ({ ranking, period, at, segment }) =>
  ranking.name === RESERVATIONS ? { period, [period === "hour" ? "at" : "date"]: at, region: segment } : { period, at, segment };

/** @type {(choice: Choice, offset: number, limit: number) => string} */
export const boardRoute = (choice, offset, limit) =>
  route(choice.ranking.name === RESERVATIONS ? ["accommodations", "popular"] : ["rankings", choice.ranking.name],
    { ...queryOf(choice), offset, limit });

/** @type {(choice: Choice, offset: number, limit: number) => Reading<Board>} */
export const readBoard = (choice, offset, limit) => {
  const reading = read(boardRoute(choice, offset, limit));
  const convert = choice.ranking.name === RESERVATIONS ? fromPopular : fromDeclared;
  return converted(reading, (answer) => convert(choice, answer));
};

/** @type {(choice: Choice, item: string) => Reading<Board>} An item with its neighbours; no rows if it has no rank. */
export function readAround(choice, item) {
  const { name } = choice.ranking;
  if (name !== RESERVATIONS) {
    const reading = read(route(["rankings", name, "items", item], { ...queryOf(choice), around: NEIGHBOURS }));
    return converted(reading, (answer) => fromDeclared(choice, answer));
  }
  /** @type {Reading<Popular & Record<"rank" | "score" | "previousRank" | "total", number | null>>} */
  const standing = read(route(["accommodations", item, "standing"], queryOf(choice)));
  if (!standing.data?.rank) return converted(standing, (answer) => fromPopular(choice, answer));
  const { rank, score, previousRank, total } = standing.data;
  const offset = Math.max(0, rank - 1 - NEIGHBOURS);
  return converted(readBoard(choice, offset, rank + NEIGHBOURS - offset), (board) => {
    // The two answers are of different moments, between which the item may have moved.
    const hasMissedIt = board.state === "ok" && !board.items.some((row) => row.item === item);
    return { ...board, total, items: hasMissedIt ? [{ rank, item, label: null, score, previousRank }] : board.items };
  });
}

/** @type {(details?: object | null) => string} A catalog's fields that have a value, each after its name. */
const detailsText = (details) =>
  Object.entries(details ?? {}).filter(([, value]) => value !== null).map(([field, value]) => `${field} ${value}`).join(" · ");

/** @type {(choice: Choice, answer: Declared) => Board} */
function fromDeclared({ ranking }, answer) {
  const offset = foreignOffset(answer.calculatedAt);
  const remarks = [
    SCORE_REMARKS[ranking.score],
    ranking.order === "ascending" && "Lowest first.",
    offset && `Times are in this ranking's zone, now UTC${offset}.`,
  ];
  const covers = answer.from && answer.to ? span(answer.from, answer.to) : "All time";
  const items = answer.items.map((row) => ({ ...row, details: detailsText(row.details) }));
  return { ...answer, items, covers, remark: remarks.filter(Boolean).join(" ") };
}

/** @type {(board?: Board) => string} Today in the calendar of a board of days, which may have its own zone and hour of reset. */
export function todayOn(board) {
  if (!board?.from) return today();
  const dayStarts = Number(board.from.slice(11, 13)) * HOUR;
  return new Date(now() + offsetOf(board.calculatedAt) - dayStarts).toISOString().slice(0, 10);
}

/** @type {(choice: Choice, calculatedAt: string) => string | null} What a period of hours covers, of which the answer gives only the days. */
function hoursOf({ period, at }, calculatedAt) {
  const count = Number(/^(\d+)h$/.exec(period)?.[1]);
  const [, date, hour = "00"] = /^(\d{4}-\d\d-\d\d)(?:T(\d\d)[\d:]*)?$/.exec(at ?? calculatedAt.slice(0, 19)) ?? [];
  if (!date || !(count || period === "hour")) return null;
  const start = `${date}T${hour}:00Z`;
  const end = new Date(Date.parse(start) + HOUR).toISOString();
  return count ? `${counted(count, "hour")} up to ${minute(end)}` : span(start, end);
}

/** @type {(choice: Choice, answer: Popular) => Board} */
const fromPopular = (choice, { from, to, source, state, calculatedAt, complete, skipped = 0, items = [] }) => ({
  state: source === "fallback" ? "fallback" : state,
  complete,
  covers: from && to ? (hoursOf(choice, calculatedAt) ?? days(from, to)) : "All time",
  calculatedAt,
  total: null,
  remark: source === "fallback" ? "" : `By reservations made and not cancelled.${skipped > 0 ? ` ${counted(skipped, "unlisted or unknown accommodation")} left out.` : ""}`,
  items: items.map(({ accommodationId, name, address, region, price, ...figures }) => ({
    ...figures,
    item: accommodationId,
    label: name,
    details: [address ?? region, price != null && `price ${number(price)}`].filter(Boolean).join(" · "),
  })),
});
