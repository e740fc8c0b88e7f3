// Popular accommodations.

import { get } from "./api.js";
import { byId, html } from "./dom.js";
import { UNKNOWN, counted, day, moment, number } from "./format.js";
import { Panel } from "./panel.js";
import { bar, caption, incomplete, notice, placeholder } from "./widgets.js";

/**
 * @typedef {{rank: number, accommodationId: string, score: number | null, name: string | null,
 *   price: number | null, address: string | null}} Item
 * @typedef {{period: string, from: string, to: string, source: string, calculatedAt: string,
 *   skipped: number, complete: boolean, items: Item[]}} Ranking
 */

/**
 * @param {() => string} chosenDate "" for today.
 * @param {(date: string) => void} onToday Is told the server's date whenever an answer reveals it.
 * @returns {Panel}
 */
export function startRanking(chosenDate, onToday) {
  let period = "daily";
  const panel = new Panel(byId("ranking"), async (signal) => {
    const date = chosenDate();
    /** @type {Ranking} */
    const ranking = await get("accommodations/popular", { period: period.toUpperCase(), date }, signal);
    if (!date) onToday(ranking.from === ranking.to ? ranking.from : ranking.calculatedAt.slice(0, 10));
    const state = ranking.source === "fallback" ? "fallback" : ranking.items.length ? "ok" : "empty";
    return { state, content: () => content(ranking) };
  });

  const periods = ["daily", "weekly"];
  for (const chosen of periods) {
    byId(`period-${chosen}`).addEventListener("click", () => {
      period = chosen;
      for (const each of periods) byId(`period-${each}`).setAttribute("aria-pressed", String(each === chosen));
      panel.reload();
    });
  }
  panel.reload();
  return panel;
}

/** @type {(ranking: Ranking) => import("./dom.js").Child[]} */
function content({ from, to, source, calculatedAt, skipped, complete, items }) {
  const asOf = `as of ${moment(calculatedAt)}`;
  const list = items.length > 0 && html("ol", {}, items.map((item) => row(item, items[0].score ?? 1)));
  if (source === "fallback") {
    return [
      caption("Newest accommodations", asOf),
      notice("warn", "Not a ranking.", "Redis cannot be reached, so the newest accommodations stand in, without scores."),
      list || placeholder("", "No active accommodations"),
    ];
  }
  return [
    caption(from === to ? day(from) : `${day(from)} – ${day(to)}`, asOf),
    !complete && incomplete(),
    list || placeholder("", "Nothing to rank", "No active accommodation has a reservation in this period."),
    html("p", { class: "footnote", "data-key": "footnote" },
      list && "By reservations made and not cancelled. ",
      skipped > 0 && `${counted(skipped, "inactive or unknown accommodation")} left out.`),
  ];
}

/** @type {(item: Item, topScore: number) => Element} */
function row({ rank, accommodationId, score, name, price, address }, topScore) {
  const details = name == null
    ? ["no details known"]
    : [address && html("bdi", {}, address), address && price != null && " · ", price != null && `price\u00a0${number(price)}`];
  return html("li", { "data-key": accommodationId },
    html("span", { class: "rank" }, score == null ? "·" : String(rank)),
    html("bdi", { class: "name" }, name ?? `Accommodation ${accommodationId}`),
    html("span", { class: "score", title: score == null ? "Not counted" : counted(score, "reservation") },
      score == null ? UNKNOWN : number(score)),
    html("span", { class: "details" }, details),
    score != null && bar(score / topScore));
}
