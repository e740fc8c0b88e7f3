// The refresh loop of one part of the page, and how it shows waiting, failure and stale figures.

import { ApiError, access } from "./api.js";
import { html, patch } from "./dom.js";
import { placeholder } from "./widgets.js";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 10_000;

/** @typedef {"loading" | "ok" | "empty" | "fallback" | "masked" | "unavailable" | "locked" | "error"} State */
/** @typedef {{state: State, content: () => import("./dom.js").Child[]}} View */

/** Refusals that are answers rather than failures, with their headings. */
const NOTHING_THERE = new Map([
  ["OUT_OF_RETENTION", "This date is outside the period that is kept"],
  ["FORM_NOT_FOUND", "No such form"],
  ["NOT_FOUND", "This feature is switched off"],
]);

/** Keeps an element's `data-state`, `.status` and `.body` current. Each change bubbles "panelstate". */
export class Panel {
  /** @type {View | null} */
  #view = null;
  /** @type {AbortController | null} The only request whose answer may still be shown. */
  #request = null;
  #timer = 0;
  #loadedAt = 0;
  #root;
  #status;
  #body;
  #load;
  #admin;

  /**
   * @param {HTMLElement} root
   * @param {(signal: AbortSignal) => Promise<View>} load
   * @param {{admin?: boolean}} options An admin panel is locked while there is no token.
   */
  constructor(root, load, { admin = false } = {}) {
    this.#root = root;
    this.#status = /** @type {Element} */ (root.querySelector(".status"));
    this.#body = /** @type {Element} */ (root.querySelector(".body"));
    this.#load = load;
    this.#admin = admin;
    if (admin) {
      access.addEventListener("token", () => {
        patch(this.#body, []);
        this.reload();
      });
    }
    document.addEventListener("visibilitychange", () => {
      if (!document.hidden && !this.#request) this.#refresh();
    });
  }

  /** Loads anew after a choice changed. Answers to the earlier choice are dropped. */
  reload() {
    this.#request?.abort();
    this.#request = null;
    this.#view = null;
    // The old content stays, dimmed, so that the page does not jump and focus is not lost.
    if (!this.#body.firstChild) patch(this.#body, [placeholder("", "Loading…")]);
    this.#setState("loading");
    this.#refresh();
  }

  /** Draws the last answer again, for a change that needs no request. */
  redraw() {
    if (this.#view) patch(this.#body, this.#view.content());
  }

  async #refresh() {
    clearTimeout(this.#timer);
    if (this.#admin && !access.token) {
      this.#show({ state: "locked", content: () => [lock()] });
      return;
    }
    const request = (this.#request = new AbortController());
    const deadline = setTimeout(() => request.abort(), TIMEOUT_MS);
    try {
      const view = await this.#load(request.signal);
      if (request === this.#request) this.#show(view);
    } catch (error) {
      if (request === this.#request) this.#fail(/** @type {Error} */ (error));
    }
    clearTimeout(deadline);
    // If one of several requests failed, the others are still under way.
    request.abort();
    if (request !== this.#request) return;
    this.#request = null;
    this.#timer = setTimeout(() => document.hidden || this.#refresh(), REFRESH_MS);
  }

  /** @param {View} view */
  #show(view) {
    patch(this.#body, view.content());
    this.#view = view;
    this.#loadedAt = Date.now();
    this.#setState(view.state);
  }

  /** @param {Error} error */
  #fail(error) {
    const code = error instanceof ApiError ? error.code : "";
    const heading = NOTHING_THERE.get(code);
    if (heading) {
      this.#show({ state: "empty", content: () => [placeholder("", heading, error.message)] });
      return;
    }
    if (!this.#view) patch(this.#body, []);
    const seconds = Math.round((Date.now() - this.#loadedAt) / 1000);
    const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
    const failure = html("p", { class: "notice bad" },
      html("strong", {}, this.#view ? "Stale: the refresh failed. " : "Could not be loaded. "),
      html("span", {}, error.message),
      // Hidden from screen readers, which would announce every tick.
      html("small", { "aria-hidden": "true" }, this.#view && `Last updated ${age} ago. `, "Trying again…"));
    this.#setState(code === "UNAVAILABLE" ? "unavailable" : "error", failure);
  }

  /** @param {State} state @param {Element} [failure] */
  #setState(state, failure) {
    patch(this.#status, [failure]);
    this.#root.dataset.state = state;
    this.#root.toggleAttribute("data-failed", Boolean(failure));
    this.#root.toggleAttribute("data-stale", Boolean(failure && this.#view));
    this.#root.dispatchEvent(new Event("panelstate", { bubbles: true }));
  }
}

/** @returns {Element} */
function lock() {
  if (access.verdict === "disabled") {
    return placeholder("locked", "Admin access is switched off", "The server has no http.admin_token.");
  }
  return placeholder("locked", "For admins", "This part needs the admin token.",
    html("button", { type: "button", "data-action": "enter-token" }, "Enter token"));
}
