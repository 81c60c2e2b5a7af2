// Handle the buttons that change or copy something, and say in a toast what came of it.

import { endSession, goToLogin, resumeAfterLogin } from "./session.js";

const REQUEST_TIMEOUT_MS = 30000;
const DOUBLE_CLICK_MS = 600;
const TOAST_MS = 5000;
const UNDO_TOAST_MS = 15000;
const NO_SERVER = "Headway did not answer, so this may not have been done. Is the server running?";

const root = document.documentElement;
const toast = document.getElementById("toast");

let toastTimer;

function showToast(text, undoId) {
  toast.replaceChildren(text);
  if (undoId) {
    const undo = Object.assign(document.createElement("button"), { type: "button", textContent: "Undo" });
    const done = text.replace(/^Dismissed/, "Brought back");
    Object.assign(undo.dataset, { post: "/api/v1/undismiss", body: JSON.stringify({ id: undoId }), done });
    toast.append(undo);
  }
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), undoId ? UNDO_TOAST_MS : TOAST_MS);
}

export function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (menu === except) continue;
    if (menu.contains(document.activeElement)) menu.firstElementChild.focus();
    menu.open = false;
  }
}

// Every request that changes something goes through here. Return null if there was no answer.
async function post(url, body) {
  const headers = { "X-CSRF-Token": localStorage.getItem("csrf") ?? "" };
  try {
    const reply = await fetch(url, { method: "POST", headers, body, signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    return { status: reply.status, answer: await reply.json() };
  } catch {
    return null;
  }
}

function showSuccess(url, done, answer) {
  if (url === "/api/v1/undismiss") return showToast(answer.count ? done : "It is no longer dismissed.");
  if (url === "/api/v1/dismiss") return showToast(answer.count ? done : "It had already left the list.", answer.id);
  const isLeftOpen = url.includes("/dismiss") && answer.status !== "dismissed";
  showToast(isLeftOpen ? "The incident has just changed, and was not closed. Look again." : done, answer.dismissal?.id);
}

async function submit(button) {
  const { post: url, body, done, message } = button.dataset;
  const reply = await post(url, message ? JSON.stringify({ message: document.getElementById(message).value }) : body);
  if (!reply) return showToast(NO_SERVER);
  const { status, answer } = reply;
  if (status === 200) showSuccess(url, done, answer);
  else if (status === 401 || answer.detail.includes("X-CSRF-Token")) goToLogin({ button });
  // A conflict says how things stand, such as that someone has approved it already.
  else if (status === 409) showToast(answer.detail.replace(/^(recovery|incident)/, (w) => w[0].toUpperCase() + w.slice(1)));
  else showToast(`That did not work: ${answer.detail}.`);
}

// No other action is taken until the page shows this one's result, and a double click is over.
async function act(button, refresh) {
  if ("acting" in root.dataset) return;
  root.dataset.acting = "";
  const pause = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
  try {
    await submit(button);
    await Promise.all([refresh(), pause]);
  } finally {
    delete root.dataset.acting;
  }
}

async function copy(code) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    showToast("Copied.");
  } catch {
    // There is no clipboard over plain HTTP from another host.
    getSelection().selectAllChildren(code);
    showToast("Selected. Copy it with your keyboard.");
  }
}

export function handleActions(refresh) {
  document.addEventListener("click", ({ target, detail }) => {
    const button = target.closest("[data-post], [data-copy], #log-out");
    closeMenus(button ? null : target.closest(".menu"));
    if (!button) return;
    if (button.id === "log-out") endSession().catch(() => showToast(NO_SERVER));
    else if ("copy" in button.dataset) copy(button.firstElementChild);
    // A system may be set to a slower double click than DOUBLE_CLICK_MS.
    else if (detail < 2) act(button, refresh);
  });
  // The page arrives with its buttons held, since they do nothing until now.
  delete root.dataset.acting;
  const button = resumeAfterLogin();
  if (!button) return;
  button.focus();
  showToast(`Nothing has been changed yet. Press ${button.textContent} to go on.`);
}
