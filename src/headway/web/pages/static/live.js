// Keep the page up to date, warn when it is not, and handle its filters and keys.

import { closeMenus, handleActions } from "./actions.js";
import { goToLogin, showUser } from "./session.js";
import { setServerTime, showTimes } from "./times.js";
import { forgetFolds, update } from "./update.js";
import { restoreView } from "./view.js";

const PULSE_EVERY_MS = 500;
const HIDDEN_PULSE_EVERY_MS = 5000;
// Some changes do not advance the revision, such as a snooze from another tab or a terminal that closes.
const REFRESH_EVERY_MS = 3000;
const PULSE_TIMEOUT_MS = 4000;
const REQUEST_TIMEOUT_MS = 30000;
const DEBOUNCE_MS = 150;

const root = document.documentElement;
const [page, pulse, lost] = ["page", "pulse", "lost"].map((id) => document.getElementById(id));

let revision = null;
let updatedAt = Date.now();
let pauseUntil = 0;
let latestRefresh = 0;
let polling = false;
let timer, typingTimer;

async function refresh() {
  const request = ++latestRefresh;
  const startedAt = Date.now();
  const reply = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (request !== latestRefresh) return;
  if (reply.status >= 500 || !fresh.getElementById("page")) throw new Error(`the server answered ${reply.status}`);
  showTimes(fresh);
  update(page, fresh.getElementById("page"));
  document.title = fresh.title;
  updatedAt = Date.now();
  // Pause after a slow page, so that it does not keep the server busy.
  pauseUntil = updatedAt + Math.min(2 * (updatedAt - startedAt), REFRESH_EVERY_MS);
}

async function poll() {
  if (polling) return;
  polling = true;
  clearTimeout(timer);
  try {
    const reply = await fetch("/pulse", { signal: AbortSignal.timeout(PULSE_TIMEOUT_MS) });
    if (reply.status === 401) return goToLogin({ replace: true });
    if (!reply.ok) throw new Error(`the server answered ${reply.status}`);
    const status = await reply.json();
    setServerTime(status.now);
    showUser(status.user);
    const hasChanged = status.revision !== revision && Date.now() >= pauseUntil;
    if (hasChanged || "lost" in root.dataset || Math.abs(Date.now() - updatedAt) > REFRESH_EVERY_MS) {
      await refresh();
      revision = status.revision;
    }
    showConnection(status.fault && `Headway cannot write to its database: ${status.fault}. What you see may be out of date.`);
  } catch {
    showConnection(`This page has lost the Headway server. Is it running? The page was last updated at ${new Date(updatedAt).toLocaleString()}.`);
  }
  polling = false;
  timer = setTimeout(poll, document.hidden ? HIDDEN_PULSE_EVERY_MS : PULSE_EVERY_MS);
}

function showConnection(warning) {
  root.toggleAttribute("data-lost", Boolean(warning));
  lost.hidden = !warning;
  if (warning && lost.textContent !== warning) lost.textContent = warning;
  if (warning && !document.title.startsWith("Not live")) document.title = `Not live · ${document.title}`;
  pulse.textContent = warning ? "Not live" : "Live";
  pulse.classList.toggle("live", !warning);
}

function applyFilters(form) {
  const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  history.replaceState(null, "", query.size ? `/?${query}` : "/");
  forgetFolds();
  refresh().catch(poll);
}

function moveFocus(by) {
  const names = [...page.querySelectorAll(".row > div .name, .job a.name")].filter((name) => name.checkVisibility());
  const row = document.activeElement.closest(".row, .job");
  const at = names.findIndex((name) => row?.contains(name));
  names[at < 0 ? 0 : at + by]?.focus();
}

document.addEventListener("input", ({ target }) => {
  clearTimeout(typingTimer);
  if (target.form?.id === "filters") typingTimer = setTimeout(applyFilters, DEBOUNCE_MS, target.form);
});

document.addEventListener("submit", (event) => {
  if (event.target.id !== "filters") return;
  event.preventDefault();
  applyFilters(event.target);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") closeMenus();
  if (event.target.matches("input, select, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "j" || event.key === "k") moveFocus(event.key === "j" ? 1 : -1);
  if (event.key === "/" && document.getElementById("q")) {
    event.preventDefault();
    document.getElementById("q").focus();
  }
});

document.addEventListener("visibilitychange", poll);
handleActions(() => refresh().catch(poll));
showTimes(page);
restoreView();
setInterval(() => document.hidden || showTimes(page), 1000);
poll();
