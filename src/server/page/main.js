// Starts the sections, and runs the controls that they share: the token and the date.

import { access, setToken } from "./api.js";
import { byId, patch } from "./dom.js";
import { startForms } from "./forms.js";
import { startLatency } from "./latency.js";
import { startPipeline } from "./pipeline.js";
import { startRanking } from "./ranking.js";
import { notice } from "./widgets.js";

const tokenInput = /** @type {HTMLInputElement} */ (byId("token"));
const dateInput = /** @type {HTMLInputElement} */ (byId("date"));

/** The chosen date. "" follows today, which only the server knows. */
let date = "";
let today = "";

/** Takes the token from a `#token=…` link, and out of the address bar. */
function takeTokenFromLink() {
  let token = /^#token=(.*)$/.exec(location.hash)?.[1];
  if (token === undefined) return;
  history.replaceState(null, "", location.pathname + location.search);
  try {
    token = decodeURIComponent(token);
  } catch {
    // A stray "%" means that the token was pasted as it is.
  }
  setToken(token);
}

function showAccess() {
  const accepted = access.verdict === "accepted";
  const hadFocus = byId("access").contains(document.activeElement);
  tokenInput.hidden = byId("unlock").hidden = accepted;
  byId("forget").hidden = !access.token;
  tokenInput.setAttribute("aria-invalid", String(access.verdict === "wrong"));
  // The control that had the focus may just have been hidden.
  if (hadFocus) (accepted ? byId("forget") : tokenInput).focus({ preventScroll: true });
  patch(byId("token-message"), [
    access.verdict === "wrong" &&
      notice("bad", "Wrong token.", "The server did not accept it. Enter the value of http.admin_token."),
    access.verdict === "disabled" &&
      notice("warn", "Admin access is switched off.", "Set http.admin_token on the server to switch it on."),
  ]);
}

function showLiveness() {
  const failing = document.querySelector("[data-failed]") !== null;
  if (!failing && byId("ranking").dataset.state === "loading") return;
  byId("live").className = `badge ${failing ? "bad" : "good"}`;
  patch(byId("live"), [failing ? "Refresh failing" : "Live"]);
}

function showDate() {
  byId("today").setAttribute("aria-pressed", String(!date));
  // Writing to the field would disturb someone who is typing in it.
  if (document.activeElement !== dateInput) dateInput.value = date || today;
}

/** @param {string} chosen */
function chooseDate(chosen) {
  const changed = chosen !== date;
  date = chosen;
  showDate();
  if (changed) for (const panel of datedPanels) panel.reload();
}

takeTokenFromLink();
showAccess();
addEventListener("hashchange", takeTokenFromLink);
access.addEventListener("verdict", showAccess);
byId("access").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = tokenInput.value.trim();
  tokenInput.value = "";
  if (token) setToken(token);
});
byId("forget").addEventListener("click", () => setToken(""));
document.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("[data-action=enter-token]")) tokenInput.focus();
});
document.addEventListener("panelstate", showLiveness);

dateInput.addEventListener("change", () => {
  // A year that is half typed is below the minimum.
  if (dateInput.validity.valid) chooseDate(dateInput.value);
});
dateInput.addEventListener("blur", showDate);
byId("today").addEventListener("click", () => chooseDate(""));

const datedPanels = [
  startRanking(() => date, (serverDate) => {
    today = serverDate;
    showDate();
  }),
  startLatency(() => date),
];
startForms();
startPipeline();
