// Exchange a token, or the code in a login link, for a session, and return to the page that asked for it.

const PENDING_FOR_MS = 15 * 60 * 1000;

const [form, secret, outcome, logout, purpose, back] = ["login", "secret", "outcome", "logout", "purpose", "back"].map(
  (id) => document.getElementById(id),
);
const stored = JSON.parse(localStorage.getItem("pending"));
const pending = stored && Date.now() - stored.at < PENDING_FOR_MS ? stored : null;

function destination() {
  const next = new URL(new URLSearchParams(location.search).get("next") ?? pending?.path ?? "/", location.origin);
  return next.origin === location.origin ? next.href : "/";
}

async function post(url, body) {
  const reply = await fetch(url, { method: "POST", body }).catch(() => null);
  const answer = await reply?.json().catch(() => null);
  if (reply?.ok) return answer;
  outcome.textContent = answer ? `That did not work: ${answer.detail}.` : "Headway did not answer. Is the server running?";
  return null;
}

async function logIn(text) {
  const answer = await post("/login", text.split("#").pop());
  if (!answer) return;
  localStorage.setItem("csrf", answer.csrf);
  location.replace(destination());
}

function followLink() {
  const code = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  if (code) logIn(code);
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  logIn(secret.value);
});

logout.addEventListener("click", async () => {
  if (!(await post("/logout"))) return;
  localStorage.removeItem("csrf");
  logout.hidden = true;
  outcome.textContent = "You are logged out.";
});

// The link was opened in another tab.
addEventListener("storage", ({ key, newValue }) => key === "csrf" && newValue && location.replace(destination()));

logout.hidden = !localStorage.getItem("csrf");
purpose.hidden = back.hidden = !pending?.button?.startsWith("recovery");
back.href = destination();
addEventListener("hashchange", followLink);
followLink();
