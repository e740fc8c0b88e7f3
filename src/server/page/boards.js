// Reads the accommodation ranking and the declared ones, whose routes differ, into one shape.

import { route } from "./api.js";
import { HOUR, foreignOffset, now, offsetOf, today } from "./clock.js";
import { counted, days, minute, span } from "./format.js";
import { read, readSetup } from "./readings.js";

/** The name of the accommodation ranking, as `tallyd explain` knows it. */
export const RESERVATIONS = "reservations";
const NEIGHBOURS = 3;
/** An accommodation's neighbours are cut from a block of so many ranks, so that the request stays the same while its rank moves. */
const RANKS_PER_BLOCK = 20;

/** @template T @typedef {import("./readings.js").Reading<T>} Reading */
/** @typedef {import("./address.js").Parameters} Parameters */
/** @typedef {import("./caveats.js").Caveats} Caveats */
/** @typedef {import("./format.js").Amount} Amount */
/**
 * @typedef {{name: string, periods: string[], segments: string[], fields?: string[], decimals: number, score: string,
 *   order: string, ties: string, minCount: number, hasIds: boolean, public: boolean}} Ranking
 */
/** @typedef {{ranking: Ranking, period: string, at?: string, segment?: string, filters: string[]}} Choice A filter is FIELD:VALUE. */
/**
 * @typedef {string | number | boolean} Scalar
 * @typedef {Record<string, Scalar | Scalar[] | null>} Details
 * @typedef {{rank: number, item: string, label: string | null, score: Amount | null, previousRank: number | null,
 *   count?: number, reachedAt?: string, details?: Details | null}} Row
 * @typedef {Caveats & {state: "ok" | "stale" | "building" | "unavailable", calculatedAt: string}} Heading
 * @typedef {Heading & {from: string | null, total: number | null, items: Row[], covers: string, standing?: Row | null,
 *   remark?: string, isFallback?: boolean}} Board `standing` is the row of the item that was asked for.
 * @typedef {Caveats & {from: string, score: Amount | null, rank: number | null, complete: boolean}} HistoryPoint
 * @typedef {Heading & {points: HistoryPoint[]}} History
 */
/**
 * @typedef {{rank: number, accommodationId: string, score: number | null, previousRank: number | null, name: string | null,
 *   imageUrl: string | null, price: number | null, address: string | null, region: string | null}} Accommodation
 * @typedef {Heading & {from: string | null, to: string | null, total: number | null}} Bounded
 * @typedef {Bounded & {source: string, skipped?: number, items?: Accommodation[]}} Popular
 * @typedef {Bounded & Pick<Board, "items" | "standing">} Declared
 */

/** @type {<A, B>(reading: Reading<A>, convert: (answer: A) => B) => Reading<B>} */
const converted = (reading, convert) => ({ ...reading, data: reading.data ? convert(reading.data) : undefined });

/** @type {(period: string) => boolean} Rolling windows and `all` end now, and take no date. */
export const takesDate = (period) => !/^(\d|all$)/.test(period);

/** @type {() => Reading<Ranking[]>} Every ranking that the caller may see. */
export function readRankings() {
  /** @type {Reading<{rankings: Ranking[]}>} */
  const declared = read("rankings", 30_000);
  const setup = readSetup();
  if (!setup.data) return { ...setup, data: undefined };
  const reservations = {
    name: RESERVATIONS,
    periods: [...new Set(["day", "week", ...setup.data.rankingPeriods])],
    segments: [],
    decimals: 0,
    score: "sum",
    order: "descending",
    ties: "shared",
    minCount: 1,
    hasIds: true,
    public: true,
  };
  const builtIn = setup.data.features.includes("ranking") ? [reservations] : [];
  return converted(declared, ({ rankings }) => [...builtIn, ...rankings]);
}

/** @type {(ranking: Ranking) => number} The most rows that one answer can have. */
export const mostRows = ({ name }) => (name === RESERVATIONS ? 100 : 1000);

/** @type {(choice: Choice) => Parameters} Which items are ranked together. */
const scopeOf = ({ ranking, segment, filters }) => (ranking.name === RESERVATIONS ? { region: segment } : { segment, filter: filters });

/** @type {(choice: Choice) => Parameters} */
function queryOf(choice) {
  const { ranking, period, at } = choice;
  const timeParameter = ranking.name === RESERVATIONS && period !== "hour" ? "date" : "at";
  return { period, [timeParameter]: at, ...scopeOf(choice) };
}

/** @typedef {{offset?: number, limit?: number, q?: string, item?: string[]}} Slice */

/** @type {(choice: Choice, slice?: Slice) => string} */
export const boardRoute = (choice, slice) =>
  route(choice.ranking.name === RESERVATIONS ? ["accommodations", "popular"] : ["rankings", choice.ranking.name], { ...queryOf(choice), ...slice });

/** @type {(choice: Choice, slice: Slice, everyMs?: number) => Reading<Board>} */
export function readBoard(choice, slice, everyMs) {
  const reading = read(boardRoute(choice, slice), everyMs);
  return converted(reading, (answer) => (choice.ranking.name === RESERVATIONS ? fromPopular(choice, answer) : fromDeclared(answer)));
}

/** @type {(choice: Choice, item: string) => Reading<Board>} An item with its neighbours; no rows if it has no rank. */
export function readAround(choice, item) {
  const { name } = choice.ranking;
  if (name !== RESERVATIONS) return converted(read(route(["rankings", name, "items", item], { ...queryOf(choice), around: NEIGHBOURS })), fromDeclared);

  /** @type {Reading<Popular & Record<"rank" | "score" | "previousRank", number | null>>} */
  const standing = read(route(["accommodations", item, "standing"], queryOf(choice)));
  if (!standing.data?.rank) return converted(standing, (answer) => fromPopular(choice, answer));
  const { rank, score, previousRank } = standing.data;
  const blockStart = rank - 1 - ((rank - 1) % RANKS_PER_BLOCK);
  const block = readBoard(choice, { offset: Math.max(0, blockStart - NEIGHBOURS), limit: RANKS_PER_BLOCK + 2 * NEIGHBOURS });
  return converted(block, (board) => {
    if (board.isFallback) return { ...board, items: [] };
    const row = board.items.find((each) => each.item === item);
    if (row) return { ...board, standing: row, items: board.items.filter((each) => Math.abs(each.rank - row.rank) <= NEIGHBOURS) };
    // The two answers are of different moments, between which the item has moved.
    const alone = { rank, item, label: null, score, previousRank };
    return { ...board, standing: alone, items: [alone] };
  });
}

/** @type {(choice: Choice, items: string[]) => Map<string, string | null>} The labels of those items that the board lists, once they are read. */
export function readLabels(choice, items) {
  // A reservation is of one accommodation.
  const reading = choice.ranking.name === RESERVATIONS ? readAround(choice, items[0]) : readBoard(choice, { item: items }, 30_000);
  return new Map(reading.data?.items.map(({ item, label }) => [item, label]));
}

/** @type {(choice: Choice, item: string, range?: {from?: string, to?: string}) => Reading<History>} The choice's period must take a date. */
export function readHistory(choice, item, range) {
  const { name } = choice.ranking;
  const segments = name === RESERVATIONS ? ["accommodations", item, "history"] : ["rankings", name, "items", item, "history"];
  return read(route(segments, { period: choice.period, ...range, ...scopeOf(choice) }));
}

/** @type {(answer: Declared) => Board} */
function fromDeclared(answer) {
  const offset = foreignOffset(answer.calculatedAt);
  return {
    ...answer,
    covers: answer.from && answer.to ? span(answer.from, answer.to) : "All time",
    remark: offset ? `Times are in this ranking's zone, now UTC${offset}.` : "",
  };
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
function fromPopular(choice, answer) {
  const { from, to, source, calculatedAt, skipped = 0, items = [] } = answer;
  return {
    ...answer,
    // The answer's `from` is only a date.
    from: null,
    isFallback: source === "fallback",
    covers: from && to ? (hoursOf(choice, calculatedAt) ?? days(from, to)) : "All time",
    remark: skipped > 0 ? `${counted(skipped, "unlisted or unknown accommodation")} left out.` : "",
    items: items.map(({ accommodationId, name, address, region, price, imageUrl, rank, score, previousRank }) =>
      ({ rank, item: accommodationId, label: name, score, previousRank, details: { address, region, price, image: imageUrl } })),
  };
}
