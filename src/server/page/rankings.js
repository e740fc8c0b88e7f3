// The Rankings view: a board, one item among its neighbours, and whether an id is counted.

import { allows, namesIn, segmentsOpenIn } from "./access.js";
import { countIn, encode, rewrite } from "./address.js";
import { route } from "./api.js";
import { RESERVATIONS, boardRoute, mostRows, readAround, readBoard, readRankings, todayOn } from "./boards.js";
import { now, today, wallClock } from "./clock.js";
import { csvButton, dateField, field, form, link, menu, tabs, timeField } from "./controls.js";
import { html } from "./dom.js";
import { capitalised, day, decimal, moment, number } from "./format.js";
import { content, empty, locked, panel, partialUnless, unavailable, unavailableSince } from "./panel.js";
import { read } from "./readings.js";
import { bar, caption, footnote, name, notice, staleNotice, table } from "./widgets.js";

/** @typedef {import("./address.js").Address} Address */
/** @typedef {import("./boards.js").Board} Board */
/** @typedef {import("./boards.js").Choice} Choice */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./panel.js").Content} Content */

const PAGE = 20;
const MOST_SEGMENTS = 1000;

/** @type {(ranking: string) => string} */
const titleOf = (ranking) => (ranking === RESERVATIONS ? "Popular accommodations" : ranking);

/** @type {(period: string) => boolean} Rolling windows and `all` end now, and take no date. */
const takesDate = (period) => !/^(\d|all$)/.test(period);

/** @type {(board: Board) => string} */
const outOf = ({ total }) => (total ? ` of ${number(total)}` : "");

/** @type {(ranking: Choice["ranking"]) => string[]} The segments to which the token confines a ranking, if it does. */
const onlySegmentsOf = (ranking) => (ranking.public || allows("rankings", ranking.name) ? [] : segmentsOpenIn(ranking.name));

/** @type {(address: Address) => Child[]} */
export function rankingsView(address) {
  const list = readRankings();
  const rankings = list.data ?? [];
  // A link with further state but no ranking means the first, whoever opens it.
  const isStart = Object.keys(address).every((key) => key === "view");
  const namedInToken = namesIn("rankings").map((name) => name.split("/")[0]);
  const own = isStart ? rankings.find((each) => namedInToken.includes(each.name)) : undefined;
  if (own) rewrite({ ranking: own.name });
  const ranking = address.ranking ? rankings.find((each) => each.name === address.ranking) : (own ?? rankings[0]);
  const chooser = rankings.length > 0 && html("nav", { class: "chips wide", "aria-label": "Rankings" },
    rankings.map((each) => html("a", {
      href: `#${encode({ view: "rankings", ranking: each.name })}`,
      "aria-current": each === ranking ? "true" : null,
    }, titleOf(each.name))));
  if (!ranking) {
    const missing = address.ranking
      ? empty("No such ranking is open to you", "It is not declared, or it needs a token that covers it.")
      : empty("No rankings", "None is declared, or none is public.");
    return [chooser, html("div", { class: "column wide" }, panel({ id: "board", title: "Rankings" }, content(list, () => missing)))];
  }
  const period = address.period ?? ranking.periods[0];
  const segment = address.segment ?? onlySegmentsOf(ranking).at(0);
  const choice = { ranking, period, at: takesDate(period) ? address.date : undefined, segment };
  return [
    chooser,
    html("div", { class: "column" }, boardPanel(choice, countIn(address.offset), address.item)),
    html("div", { class: "column" }, itemPanel(choice, address.item), explainPanel(choice, address.id)),
  ];
}

/** @type {(choice: Choice, offset: number, chosenItem?: string) => Element} */
function boardPanel(choice, offset, chosenItem) {
  const { ranking, period, at } = choice;
  // One row more than is shown tells whether there is a next page.
  const reading = readBoard(choice, offset, PAGE + 1);
  const most = mostRows(ranking);
  const csvOffset = offset - (offset % most);
  const frame = {
    id: "board",
    title: titleOf(ranking.name),
    tools: [csvButton(boardRoute(choice, csvOffset, most), `${ranking.name} ${period} ${at ?? today()}`,
      `rows ${number(csvOffset + 1)} to ${number(csvOffset + most)}`)],
    controls: [
      tabs("Period", ranking.periods.map((each) => ({
        text: capitalised(each),
        changes: { period: each, offset: null, date: takesDate(each) ? at?.slice(0, 10) : null },
        isChosen: each === period,
      }))),
      takesDate(period) && form({ clears: ["offset"] }, periodField(choice, reading.data)),
      at && link({ date: null, offset: null }, period === "hour" ? "Now" : "Today", { class: "button" }),
      segmentField(choice),
    ],
  };
  return panel(frame, content(reading, (board) => {
    const rows = board.items.slice(0, PAGE);
    const previous = rows.length ? Math.max(0, offset - PAGE) : 0;
    const hasNext = board.items.length > PAGE;
    const shown = rows.length > 0
      ? [rowTable("Board", choice, rows, chosenItem)]
      : empty(offset ? "Past the end of the board" : "Nothing to rank", offset ? "" : "No item is listed for this period.").body;
    const range = rows.length > 0 && `${number(offset + 1)}–${number(offset + rows.length)}${outOf(board)}.`;
    return qualified(reading, board, [
      caption(board.state === "fallback" ? "Newest accommodations" : board.covers, `as of ${moment(board.calculatedAt)}`),
      ...shown,
      html("div", { class: "pager", "data-key": "pager" },
        footnote(range, " ", board.remark),
        offset > 0 && link({ offset: previous || null }, rows.length ? "Previous" : "To the top", { class: "button", "data-key": "previous" }),
        hasNext && link({ offset: offset + PAGE }, "Next", { class: "button", "data-key": "next" })),
    ]);
  }));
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
  const options = { clears: ["offset"] };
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

/** @type {(reading: import("./readings.js").Reading<Board>, board: Board, body: Child[]) => Content} Says how far a board can be trusted. */
function qualified(reading, { state, complete, items }, body) {
  if (state === "building") return { state: "partial", body: empty("Being put together", "This board appears in a moment.").body };
  if (state === "stale") return { state: "stale", body: [staleNotice(), ...body] };
  if (state === "ok") return partialUnless(complete, { state: items.length ? "ok" : "empty", body });
  if (!items.length) return unavailable(reading, "Redis cannot be reached.");
  const standIn = state === "fallback" ? "This is not a ranking: the newest accommodations stand in, without scores." : "These are the last figures that were read.";
  return { state: "unavailable", body: [notice("bad", `${unavailableSince(reading.outage)}.`, `Redis cannot be reached. ${standIn}`), ...body] };
}

/** @type {(label: string, choice: Choice, rows: import("./boards.js").Row[], chosenItem?: string) => Element} */
function rowTable(label, { ranking }, rows, chosenItem) {
  const top = Math.max(...rows.map(({ score }) => Math.abs(score ?? 0)));
  // Where no row has an earlier rank, the period before is empty or not known, and "new" would mislead.
  const hasHistory = rows.some(({ previousRank }) => previousRank != null);
  const hasCounts = rows.some(({ count }) => count != null);
  // A long bar reads as a good score.
  const hasBars = ranking.order !== "ascending";
  return table(label, "board", ["Rank", "Item", "Move", ...(hasCounts ? ["Count"] : []), "Score"],
    rows.map(({ rank, item, label, details, score, count, previousRank }) => ({
      key: item,
      isChosen: item === chosenItem,
      cells: [
        score != null && number(rank),
        html("div", {},
          link({ item }, name(label ?? item), { "data-reveal": "item" }),
          html("small", {}, name([label != null && `id ${item}`, details].filter(Boolean).join(" · ")))),
        hasHistory && movement(rank, previousRank),
        ...(hasCounts ? [number(count ?? null)] : []),
        html("div", {}, html("strong", { class: "score" }, decimal(score, ranking.decimals)), hasBars && score != null && bar(score / top)),
      ],
    })));
}

/** @type {(rank: number, previousRank: number | null) => Element} */
function movement(rank, previousRank) {
  if (previousRank == null) return html("span", { class: "move new", title: "No rank in the period before" }, "new");
  const [tone, sign] = rank < previousRank ? ["good", "▲"] : rank > previousRank ? ["bad", "▼"] : ["muted", "="];
  const before = `Rank ${number(previousRank)} in the period before`;
  return html("span", { class: `move ${tone}`, role: "img", title: before, "aria-label": before },
    sign, rank !== previousRank && ` ${number(Math.abs(rank - previousRank))}`);
}

/** @type {(choice: Choice, item?: string) => Element} */
function itemPanel(choice, item) {
  const frame = { id: "item", title: "Find an item", controls: [form({ button: "Find" }, field("Item id", "item", item))] };
  if (!item) return panel(frame, { state: "empty", body: [footnote("Shows its rank and its neighbours, however far down it is.")] });
  const reading = readAround(choice, item);
  return panel({ ...frame, tools: [csvButton(reading.path, `${choice.ranking.name} around ${item}`)] }, content(reading, (board) => {
    const row = board.items.find((each) => each.item === item);
    const otherCause = choice.ranking.name === RESERVATIONS ? "the accommodation is unlisted or unknown" : "too few lines to be listed";
    const why = `It has no score in this period, or ${otherCause}.`;
    return qualified(reading, board, row
      ? [caption(html("strong", {}, `Rank ${number(row.rank)}${outOf(board)}`), board.covers),
        rowTable("Neighbours", choice, board.items, item)]
      : empty("Not on this board", why).body);
  }));
}

/** @type {(choice: Choice, id?: string) => Element} */
function explainPanel({ ranking }, id) {
  const frame = { id: "explain", title: "Is it counted?" };
  if (!allows("rankings", ranking.name)) return panel(frame, locked());
  const controls = [form({ button: "Explain" }, field(ranking.name === RESERVATIONS ? "Reservation id" : "Record id", "id", id))];
  if (!id) return panel({ ...frame, controls }, { state: "empty", body: [footnote("Shows where one record counts, if it does.")] });
  /** @type {import("./readings.js").Reading<{state: string, item: string, date: string, weight: number}>} */
  const reading = read(route(["admin", "rankings", ranking.name, "ids", id]));
  return panel({ ...frame, controls }, content(reading, ({ state, item, date, weight }) => {
    if (state === "unknown") return empty("Unknown", "No record with this id has arrived, or its periods have expired.");
    if (state === "retracted") return { state: "ok", body: [notice("warn", "Retracted.", "It was cancelled or taken back, and does not count.")] };
    const period = ranking.periods.find((each) => takesDate(each) && each !== "hour");
    const toItem = link({ item, date, period, segment: null, offset: null }, ["item ", html("bdi", {}, item)], { "data-reveal": "item" });
    return { state: "ok", body: [notice("good", "Counted", "for ", toItem, ` on ${day(date)}, with a weight of ${decimal(weight, ranking.decimals)}.`)] };
  }));
}
