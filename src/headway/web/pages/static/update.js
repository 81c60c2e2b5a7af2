// Update the page from a fresh copy, keeping the reader's scroll position, focus, typed text and open sections.
// idiomorph, which base.html loads, changes the DOM. It matches elements by their ids.

let toggledByReader = new WeakSet();

export function setFold(details, isOpen) {
  details.open = isOpen;
  toggledByReader.add(details);
}

// Return the folds that the reader has opened or closed.
export function chosenFolds() {
  return [...document.querySelectorAll("details[id]:not(.menu)")].filter((details) => toggledByReader.has(details));
}

// Let the next update open the folds that hold a new search's results.
export function forgetFolds() {
  toggledByReader = new WeakSet(chosenFolds().filter((details) => details.open));
}

const callbacks = {
  beforeNodeMorphed: (node) => !node.matches?.("select:focus"),
  beforeAttributeUpdated: (name, node) =>
    !(name === "value" && node.matches("input, textarea")) && !(name === "open" && toggledByReader.has(node)),
};

export function update(page, fresh) {
  const focused = document.activeElement;
  const row = focused.closest(".row");
  const nearbyRows = [row, row?.nextElementSibling];
  const anchors = visibleAnchors(page);
  Idiomorph.morph(page, fresh, { callbacks });
  if (document.activeElement !== focused) {
    // An element can lose the focus when it moves. If it was removed, focus its row or the next one.
    const candidates = [focused, ...nearbyRows.map((each) => each?.querySelector(".name"))];
    candidates.find((element) => element?.isConnected)?.focus({ preventScroll: true });
  }
  restoreScroll(anchors);
}

// Return the innermost elements in view, with their positions. At the top of the page, new rows may push others down.
export function visibleAnchors(page) {
  if (!scrollY) return [];
  return [...page.querySelectorAll("li[id], section[id]:not(:has(li[id]))")]
    .map((element) => ({ element, box: element.getBoundingClientRect() }))
    .filter(({ box }) => box.height && box.bottom > 0 && box.top < innerHeight);
}

// Scroll by the median shift, so that the view does not follow one row that moved to another section.
export function restoreScroll(anchors) {
  const shifts = anchors
    .map(({ element, box }) => ({ now: element.getBoundingClientRect(), box }))
    .filter(({ now }) => now.height)
    .map(({ now, box }) => now.top - box.top)
    .sort((a, b) => a - b);
  const shift = shifts[shifts.length >> 1];
  if (shift) scrollBy(0, shift);
}

document.addEventListener("click", (event) => {
  const details = event.target.closest("summary")?.parentElement;
  if (details) toggledByReader.add(details);
});
