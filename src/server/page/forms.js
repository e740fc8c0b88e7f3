// The Forms view: finding a form, and its public statistics beside the exact ones.

import { allows, namesIn, pinInAddress } from "./access.js";
import { route } from "./api.js";
import { today } from "./clock.js";
import { field, form, link } from "./controls.js";
import { html } from "./dom.js";
import { csvButton } from "./downloads.js";
import { day } from "./format.js";
import { content, empty, locked, panel } from "./panel.js";
import { isLoading, read } from "./readings.js";
import { statistics } from "./statistics.js";
import { footnote, name, placeholder } from "./widgets.js";

/** @typedef {import("./address.js").Address} Address */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{formId: string, title?: string | null, closesAt?: string | null, statisticsVisibility?: string}} Form */
/** @typedef {import("./readings.js").Reading<{forms: Form[], next: string | null}>} FormList */
/** @typedef {import("./readings.js").Reading<import("./statistics.js").Statistics>} Statistics */

const PAGE = 25;

/** @type {(address: Address) => Child[]} */
export function formsView(address) {
  /** @type {FormList | null} */
  const list = allows("forms") ? readForms(address) : null;
  const id = address.form ?? (list ? list.data?.forms[0]?.formId : namesIn("forms").at(0));
  // Which form comes first depends on the reader and on the time, so a link has to name it.
  if (id && !address.form) pinInAddress({ form: id });
  return [
    html("div", { class: "column" }, list ? searchPanel(address, list, id) : idPanel(id)),
    html("div", { class: "pair" }, id
      ? statisticsPanels(id)
      : panel({ id: "no-form", title: "Statistics" }, empty("No form chosen"))),
  ];
}

/** @type {(address: Address) => FormList} A page of the forms. The form whose id is the very text of a search comes first. */
function readForms({ q, after }) {
  /** @type {FormList} */
  const list = read(route(["admin", "forms"], { q, after, limit: PAGE }));
  if (!q) return list;

  /** @type {import("./readings.js").Reading<Form>} */
  const exact = read(route(["admin", "forms", q, "statistics"]));
  if (!list.data) return list;
  if (isLoading(exact)) return { ...list, data: undefined };
  if (!exact.data) return list;

  const listed = list.data.forms.find(({ formId }) => formId === q);
  const others = list.data.forms.filter(({ formId }) => formId !== q);
  const forms = after ? others : [listed ?? exact.data, ...others];
  return { ...list, data: { ...list.data, forms } };
}

/** @type {(forms: Form[], chosen?: string) => Element} */
const formLinks = (forms, chosen) =>
  html("ul", { class: "choices" }, forms.map(({ formId, title, closesAt, statisticsVisibility }) => {
    const details = [title && `id ${formId}`, closesAt && `until ${day(closesAt.slice(0, 10))}`, statisticsVisibility === "private" && "private"];
    return html("li", { "data-key": formId },
      link({ form: formId }, [name(title ?? `Form ${formId}`), html("small", {}, name(details.filter(Boolean).join(" · ")))],
        { "aria-current": formId === chosen ? "true" : null, "data-reveal": "form-title" }));
  }));

/** @type {(address: Address, list: FormList, chosen?: string) => Element} */
function searchPanel({ q, after }, list, chosen) {
  const frame = {
    id: "form-list",
    title: "Forms",
    subject: [q],
    tools: [csvButton(route(["admin", "forms"], { q }), ["forms", today(), q], { isFormList: true })],
    controls: [form({ button: "Search", clears: ["after"], finds: "form" }, field("Title or id", "q", q))],
  };
  return panel(frame, content(list, ({ forms, next }) => {
    if (!forms.length && !after) return q ? empty("No form matches") : empty("No forms yet", "A form is listed after its first event.");
    return {
      state: "ok",
      body: [formLinks(forms, chosen), html("div", { class: "pager" },
        after && link({ after: null }, "First", { class: "button", "data-key": "first" }),
        next != null && link({ after: next }, "Next", { class: "button", "data-key": "next" }))],
    };
  }));
}

/** @type {(chosen?: string) => Element} For a reader who may not list the forms. */
function idPanel(chosen) {
  const own = namesIn("forms").map((formId) => ({ formId }));
  return panel({ id: "form-list", title: "Forms", controls: [form({ button: "Show" }, field("Form id", "form", chosen))] },
    { state: "ok", body: [own.length ? formLinks(own, chosen) : footnote("Searching by title needs a token.")] });
}

/** @type {(id: string) => Element[]} */
function statisticsPanels(id) {
  /** @type {Statistics} */
  const shared = read(route(["forms", id, "statistics"]));
  /** @type {Statistics | null} */
  const exact = allows("forms", id) ? read(route(["admin", "forms", id, "statistics"])) : null;
  const title = exact?.data?.title;
  const label = title ?? `Form ${id}`;
  /** @type {(kind: string, heading: string, reading: Statistics | null) => import("./panel.js").Frame} */
  const frame = (kind, heading, reading) => ({
    id: `form-${kind}`,
    title: [heading, html("small", {}, name(label))],
    tools: [reading?.data && csvButton(reading.path, ["form", id, kind, today()])],
  });

  let publicContent = content(shared, (answer) => statistics(answer, true));
  if (shared.error?.code === "FORM_NOT_FOUND") {
    if (exact?.data) publicContent = { state: "masked", body: [placeholder("locked", "Private", "This form’s statistics are not public.")] };
    else if (!exact) publicContent = empty("No such public form", "It does not exist, or its statistics are private.");
  }
  return [
    html("h2", { id: "form-title", class: "wide", tabindex: -1 }, name(label), title && html("small", {}, name(`id ${id}`))),
    panel(frame("public", "Public", shared), publicContent),
    panel(frame("exact", "Exact", exact), exact ? content(exact, (answer) => statistics(answer, false)) : locked()),
  ];
}
