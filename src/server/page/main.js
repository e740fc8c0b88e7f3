// Draws the page. A view is a function from the address to elements; it is called again whenever
// the address, the token or an answer changes, and `patch` applies the difference.

import { access, allows, dismissComplaint, forget, namesIn, offer, pinInAddress } from "./access.js";
import { address, rewrite } from "./address.js";
import { startCharts } from "./chart.js";
import { withOffset } from "./clock.js";
import { startCommands } from "./commands.js";
import { startControls } from "./controls.js";
import { startDetails } from "./details.js";
import { byId, html, patch, within } from "./dom.js";
import { downloadReport, setDownloadReport, startDownloads } from "./downloads.js";
import { formsView } from "./forms.js";
import { latencyView } from "./latency.js";
import { unavailableSince } from "./panel.js";
import { pipelineView, progressBadge, readStatusIfAllowed } from "./pipeline.js";
import { rankingsView } from "./rankings.js";
import { allReadings, dropAll, readSetup, settle } from "./readings.js";
import { badge, notice, placeholder } from "./widgets.js";

const VIEWS = [
  { id: "rankings", title: "Rankings", scope: "rankings", draw: rankingsView },
  { id: "latency", title: "Response times", scope: "latency", draw: latencyView },
  { id: "forms", title: "Forms", scope: "forms", draw: formsView },
  { id: "pipeline", title: "Pipeline", scope: "status", draw: pipelineView },
];

const tokenField = /** @type {HTMLInputElement} */ (byId("token"));
/** The token with which the figures on the page were read. */
let drawnToken = access.token;
let frame = 0;

/** @type {() => void} */
function draw() {
  cancelAnimationFrame(frame);
  frame = 0;
  if (drawnToken !== access.token) {
    drawnToken = access.token;
    dropAll();
    patch(byId("view"), []);
  }
  drawAccess();
  // Until the token is judged, it is not known which views there are.
  if (access.offered && !access.complaint) {
    patch(byId("view"), [placeholder("", "Checking the token…")]);
    return;
  }
  const own = VIEWS.filter(({ scope }) => !access.token || allows(scope) || namesIn(scope).length > 0);
  const view = VIEWS.find(({ id }) => id === address().view) ?? own[0] ?? VIEWS[0];
  // Every link is the address with changes, and has to lead to this view for a reader with another token too.
  if (address().view !== view.id && view !== VIEWS[0]) pinInAddress({ view: view.id });
  const status = readStatusIfAllowed();

  document.title = `${view.title} · tallyd`;
  patch(byId("views"), own.map(({ id, title }) =>
    html("a", { href: `#view=${id}`, "aria-current": id === view.id ? "page" : null, "data-key": id }, title,
      id === "pipeline" && status?.state === "degraded" && html("span", { class: "dot warn", role: "img", "aria-label": "has problems" }))));
  const focusedPanel = document.activeElement?.closest("section");
  patch(byId("view"), [html("div", { class: view.id, "data-key": view.id }, view.draw(address()))]);
  // A link such as the last "Next" is gone once it has been followed, and the keyboard would start again at the top.
  if (document.activeElement === document.body) focusedPanel?.focus({ preventScroll: true });
  const zone = readSetup().data?.timeZone;
  settle();
  patch(byId("live"), [liveness(status)]);
  patch(byId("zone"), [zone && `Dates and times are in ${withOffset(zone)}.`]);
}

/** @type {(status?: import("./pipeline.js").Status) => Element | null} */
function liveness(status) {
  const readings = allReadings();
  const outages = readings.flatMap(({ outage }) => outage ?? []).sort((a, b) => a.since - b.since);
  const outage = outages.find(({ sawStart }) => sawStart) ?? outages.at(0);
  if (outage) return badge("bad", unavailableSince(outage));
  return readings.some(({ data }) => data) ? progressBadge(status) : null;
}

/** @type {() => void} */
function drawAccess() {
  const { token, offered, complaint } = access;
  const hadFocus = byId("access").contains(document.activeElement);
  byId("forget").hidden = !token && !(offered && complaint);
  if (tokenField.hidden !== Boolean(token)) {
    tokenField.hidden = byId("unlock").hidden = Boolean(token);
    // The control that had the focus has just been hidden.
    if (hadFocus) (token ? byId("views").querySelector("a") : tokenField)?.focus({ preventScroll: true });
  }
  const dismiss = () => html("button", { type: "button", class: "small", "data-dismiss": "" }, "Dismiss");
  const report = downloadReport();
  patch(byId("message"), [
    complaint && !complaint.isDismissed && notice("warn", complaint.heading, complaint.text, dismiss()),
    report && notice(report.tone, report.heading, report.text, dismiss()),
  ]);
}

/** @type {() => void} Takes the token out of a link, and shows what the rest of it names. */
function followAddress() {
  const { token } = address();
  if (token) {
    rewrite({ token: null });
    offer(token);
  }
  draw();
}

addEventListener("hashchange", followAddress);
addEventListener("redraw", () => (frame ||= requestAnimationFrame(draw)));
byId("access").addEventListener("submit", () => {
  const token = tokenField.value.trim();
  tokenField.value = "";
  if (token) offer(token);
});
// The second click of a double click on Unlock lands on this button, which has taken its place.
byId("forget").addEventListener("click", ({ detail: clicks }) => clicks > 1 || forget());
document.addEventListener("click", (event) => {
  if (within(event, "[data-enter-token]")) tokenField.focus();
  if (within(event, "[data-dismiss]")) {
    setDownloadReport(null);
    dismissComplaint();
  }
});
startControls();
startDownloads();
startCommands();
startDetails();
startCharts();
if (access.offered) offer(access.offered);
followAddress();
