// Keep the reader's folds, scroll position and focus in the history entry, so that Back and Reload return to them.

import { chosenFolds, restoreScroll, setFold, visibleAnchors } from "./update.js";

const SAVE_AFTER_MS = 200;

let saveTimer;

function saveView() {
  clearTimeout(saveTimer);
  const view = {
    folds: chosenFolds().map((details) => [details.id, details.open]),
    // Rows come and go meanwhile, so the position is kept relative to those in view.
    anchors: visibleAnchors(document.getElementById("page")).map(({ element, box }) => [element.id, box.top]),
    top: scrollY,
    focused: document.activeElement.closest("li[id]")?.id,
  };
  history.replaceState({ view }, "");
}

export function restoreView() {
  const view = history.state?.view;
  if (!view) return;
  const present = (pairs) => pairs.map(([id, value]) => [document.getElementById(id), value]).filter(([found]) => found);
  for (const [details, isOpen] of present(view.folds)) setFold(details, isOpen);
  document.getElementById(view.focused)?.querySelector(".name")?.focus({ preventScroll: true });
  scrollTo(0, view.top);
  restoreScroll(present(view.anchors).map(([element, top]) => ({ element, box: { top } })));
}

function saveSoon() {
  clearTimeout(saveTimer);
  saveTimer = setTimeout(saveView, SAVE_AFTER_MS);
}

history.scrollRestoration = "manual";
addEventListener("popstate", restoreView);
addEventListener("scroll", saveSoon);
document.addEventListener("click", ({ target }) => (target.closest("a") ? saveView() : saveSoon()));
