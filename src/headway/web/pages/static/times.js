// Show ages by the server's clock, and times of day in the reader's time zone.

let clockOffsetMs = document.documentElement.dataset.now * 1000 - Date.now();

export function setServerTime(seconds) {
  clockOffsetMs = seconds * 1000 - Date.now();
}

function duration(seconds) {
  const whole = Math.round(seconds);
  for (const [size, unit, smallSize, smallUnit] of [[86400, "d", 3600, "h"], [3600, "h", 60, "m"], [60, "m", 1, "s"]]) {
    const rest = Math.floor((whole % size) / smallSize);
    if (whole >= size) return `${Math.floor(whole / size)}${unit}${rest ? ` ${rest}${smallUnit}` : ""}`;
  }
  return `${whole}s`;
}

const timeOfDay = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

export function showTimes(root) {
  const now = new Date(Date.now() + clockOffsetMs);
  for (const element of root.querySelectorAll("[data-shows]")) {
    const at = new Date(element.getAttribute("datetime"));
    const clock = `${at.toDateString() === now.toDateString() ? "" : `${day.format(at)}, `}${timeOfDay.format(at)}`;
    const text = element.dataset.shows === "age" ? duration(Math.abs(now - at) / 1000) : clock;
    if (element.firstChild.nodeValue !== text) element.firstChild.nodeValue = text;
    if (element.dataset.shows === "age" && element.title !== clock) element.setAttribute("title", clock);
  }
}
