// The rejected records that nobody has dealt with: why, and the commands that get them counted after all.

import { route } from "./api.js";
import { today } from "./clock.js";
import { command } from "./commands.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { counted, moment, number, shellOption } from "./format.js";
import { content, empty, panel } from "./panel.js";
import { read } from "./readings.js";
import { badge, caption, footnote, name, notice, table } from "./widgets.js";

/**
 * @typedef {{topic: string | null, error: string | null}} Cause
 * @typedef {Cause & {partition: number | null, offset: number | null, rejectedAt: string | null}} Letter
 * @typedef {{open: number, complete: boolean, causes: (Cause & {count: number})[], letters: Letter[]}} Letters
 */

/** The most that one answer can have. */
const MOST_LETTERS = 1000;

/** @type {() => import("./dom.js").Child[]} */
export function deadLetterPanels() {
  /** @type {import("./readings.js").Reading<Letters>} */
  const reading = read(route(["admin", "dead-letters"], { limit: 20 }));
  const open = reading.data?.open ?? 0;
  const isAnyOpen = open > 0;
  const allLetters = route(["admin", "dead-letters"], { limit: MOST_LETTERS });
  const tools = [isAnyOpen && csvButton(allLetters, ["dead letters", today()], { onlyFirst: open > MOST_LETTERS && MOST_LETTERS })];
  return [
    panel({ id: "dead-letters", title: "Dead letters", tools }, content(reading, causes)),
    isAnyOpen && panel({ id: "letters", title: "Latest rejected records" }, content(reading, latest)),
  ];
}

/** @type {(letters: Letters) => import("./panel.js").Content} */
function causes({ open, complete, causes }) {
  if (!open && complete) return empty("None is open", "No record was rejected, or all have been resolved.");
  return {
    state: complete ? "ok" : "partial",
    body: [
      caption(badge(open ? "warn" : "", `${number(open)} open`)),
      !complete && notice("warn", "Partial.", "Only the latest 10,000 were looked at."),
      ...causes.map((cause) => html("article", { class: "entry", "data-key": JSON.stringify([cause.topic, cause.error]) },
        html("header", {}, html("h3", {}, name(cause.topic ?? "Unknown topic")), html("span", { class: "muted" }, counted(cause.count, "record"))),
        html("p", {}, html("bdi", {}, cause.error ?? "No cause was recorded.")),
        mend(cause))),
    ],
  };
}

/** @type {(cause: Cause) => import("./dom.js").Child[]} */
function mend({ topic, error }) {
  // A terminal acts on pasted control characters even between quotes. `--error` takes any part of the cause.
  /** @type {(text: string | null) => string} */
  const longestPrintable = (text) => (text ?? "").split(/\p{C}/u).reduce((a, b) => (b.length > a.length ? b : a));
  const text = longestPrintable(error);
  const source = topic === longestPrintable(topic) ? topic : "";
  const listing = `tallyd dead-letters${source ? ` ${shellOption("--topic", source)}` : ""}`;
  // A file for each cause, so that one export does not overwrite another that is being corrected.
  const file = `to-mend-${digest(`${topic} ${error}`)}.jsonl`;
  return [
    footnote("Save the records: ", command(`${listing}${text ? ` ${shellOption("--error", text)}` : ""} --export > ${file}`)),
    footnote("Correct each line’s value, then send the file. A record counts once, however often you send it: ", command(`tallyd send ${file}`)),
  ];
}

/** @type {(text: string) => string} */
const digest = (text) => [...text].reduce((sum, letter) => (sum * 31 + letter.charCodeAt(0)) >>> 0, 0).toString(36);

/** @type {(letters: Letters) => import("./panel.js").Content} */
function latest({ letters }) {
  const rows = letters.map(({ topic, partition, offset, error, rejectedAt }) => {
    const origin = `${topic ?? "?"}:${partition ?? "?"} at offset ${offset ?? "?"}`;
    return { key: origin, cells: [html("div", {}, name(origin), html("small", {}, name(error ?? ""))), moment(rejectedAt)] };
  });
  return { state: "ok", body: [table("Latest rejected records", "", ["Record", "Rejected"], rows)] };
}
