// Command lines, each with a button that copies it.

import { html, redraw, within } from "./dom.js";

const CONFIRMATION_MS = 2000;

/** The command that was copied a moment ago. */
let copied = "";
let confirmationTimer = 0;

/** @type {(text: string) => Element} */
export const command = (text) =>
  html("span", { class: "copyable" },
    html("code", { class: "command" }, text),
    html("button", { type: "button", class: "small", "data-copy": "", "aria-live": "polite" }, text === copied ? "Copied" : "Copy"));

/** @type {(text: string) => import("./dom.js").Child[]} The server puts commands and the names of settings between backticks. */
export const withCommands = (text) =>
  text.split("`").map((part, i) => {
    const isQuoted = i % 2 === 1;
    if (!isQuoted) return part;
    const isCommand = /^[\w.-]+ [^=]/.test(part);
    return isCommand ? command(part) : html("code", {}, part);
  });

/** @type {(code: Element) => void} */
function copy(code) {
  getSelection()?.selectAllChildren(code);
  // `navigator.clipboard` exists only over HTTPS and on localhost. If copying is refused, the command stays selected.
  if (!document.execCommand("copy")) return;

  copied = code.textContent ?? "";
  redraw();
  clearTimeout(confirmationTimer);
  confirmationTimer = setTimeout(() => {
    copied = "";
    redraw();
  }, CONFIRMATION_MS);
}

/** @type {() => void} */
export function startCommands() {
  document.addEventListener("click", (event) => {
    const code = within(event, "[data-copy]")?.previousElementSibling;
    if (code) copy(code);
  });
}
