// Choosing a form, and keeping its public and exact views current.

import { access, get } from "./api.js";
import { byId, html, patch } from "./dom.js";
import { Panel } from "./panel.js";
import { statisticsView } from "./statistics.js";
import { placeholder } from "./widgets.js";

/** @typedef {{formId: string, title: string | null}} Form */
/** @typedef {import("./panel.js").View} View */

const PAGE_SIZE = 500;

export function startForms() {
  const input = /** @type {HTMLInputElement} */ (byId("form-id"));
  const picker = /** @type {HTMLSelectElement} */ (byId("form-picker"));
  let formId = "";
  let pages = 1;
  /** @type {Form[]} */
  let forms = [];

  /** @type {(prefix: string, signal: AbortSignal) => Promise<View>} */
  async function loadStatistics(prefix, signal) {
    if (!formId) {
      const hint = access.token ? "A form is listed here after its first event." : "Type a form’s id to see its statistics.";
      return nothing("No form chosen", hint);
    }
    // Browsers resolve these two as directories, however they are encoded.
    if (formId === "." || formId === "..") return nothing("Cannot be shown", "A browser cannot put this id in a URL.");
    return statisticsView(await get(`${prefix}forms/${encodeURIComponent(formId)}/statistics`, {}, signal));
  }

  /** @type {(signal: AbortSignal) => Promise<View>} */
  async function loadList(signal) {
    /** @type {Form[]} */
    const listed = [];
    let after = null;
    for (let page = 0; page < pages; page++) {
      const answer = await get("admin/forms", { limit: PAGE_SIZE, after }, signal);
      listed.push(...answer.forms);
      after = answer.next;
      if (after == null) break;
    }
    forms = listed;
    byId("more-forms").hidden = after == null;
    if (!formId && forms.length) {
      // The id that someone is typing is left alone.
      if (!input.value && document.activeElement !== input) input.value = forms[0].formId;
      choose(forms[0].formId);
    }
    showPicker();
    return { state: "ok", content: () => [] };
  }

  function showPicker() {
    picker.hidden = !forms.length;
    const unlisted = !forms.some((form) => form.formId === formId);
    patch(picker, [
      unlisted && html("option", { value: formId, disabled: "" }, "Choose a form"),
      ...forms.map(({ formId: id, title }) => html("option", { value: id, "data-key": id }, title ?? `Form ${id}`)),
    ]);
    // Setting the value on every refresh would reset the highlight in an open list.
    if (picker.dataset.chosen !== `${unlisted} ${formId}`) picker.value = formId;
    picker.dataset.chosen = `${unlisted} ${formId}`;
  }

  /** @param {string} id */
  function choose(id) {
    formId = id;
    showPicker();
    for (const view of views) view.reload();
  }

  /** The section takes the most pressing state of its parts. */
  function showState() {
    const states = ["form-public", "form-exact", "form-list"].map((id) => byId(id).dataset.state);
    byId("forms").dataset.state =
      ["error", "unavailable", "loading"].find((state) => states.includes(state)) ??
      (states[0] === "empty" ? "empty" : "ok");
  }

  const views = [
    new Panel(byId("form-public"), (signal) => loadStatistics("", signal)),
    new Panel(byId("form-exact"), (signal) => loadStatistics("admin/", signal), { admin: true }),
  ];
  const list = new Panel(byId("form-list"), loadList, { admin: true });

  byId("forms").addEventListener("panelstate", showState);
  byId("form-choice").addEventListener("submit", (event) => {
    event.preventDefault();
    choose(input.value.trim());
  });
  picker.addEventListener("change", () => {
    input.value = picker.value;
    choose(picker.value);
  });
  byId("more-forms").addEventListener("click", () => {
    pages += 1;
    list.reload();
  });
  access.addEventListener("token", () => {
    forms = [];
    byId("more-forms").hidden = true;
    showPicker();
  });
  for (const panel of [...views, list]) panel.reload();
}

/** @type {(heading: string, text: string) => View} */
const nothing = (heading, text) => ({ state: "empty", content: () => [placeholder("", heading, text)] });
