// Show who is logged in, log out, and lead through the login and back without losing an edited message.

const OTHER_TAB_MS = 3000;

const [user, logIn, logOut] = ["user", "log-in", "log-out"].map((id) => document.getElementById(id));

const here = () => location.pathname + location.search + location.hash;

export function showUser(name) {
  if (user.textContent !== (name ?? "")) user.textContent = name ?? "";
  logIn.hidden = Boolean(name);
  logOut.hidden = !name;
}

// `button` is the one that needed the login.
export function goToLogin({ replace = false, button = null } = {}) {
  const edited = [...document.querySelectorAll("textarea[id]")].filter((each) => each.value !== each.defaultValue);
  const drafts = edited.map((each) => [each.id, each.value]);
  // `headway login` prints a link that opens in another tab, so this is not kept for this tab alone.
  localStorage.setItem("pending", JSON.stringify({ path: here(), drafts, button: button?.id, at: Date.now() }));
  const url = `/login?${new URLSearchParams({ next: here() })}`;
  if (replace) location.replace(url);
  else location.assign(url);
}

// Restore what was under way on this page before the login, and return the button that is to be pressed again.
export function resumeAfterLogin() {
  const pending = JSON.parse(localStorage.getItem("pending"));
  if (pending?.path !== here()) return null;
  // The tab that waited for the login and the tab of the link both come here.
  setTimeout(() => localStorage.removeItem("pending"), OTHER_TAB_MS);
  for (const [id, text] of pending.drafts) {
    const field = document.getElementById(id);
    if (field) field.value = text;
  }
  return document.getElementById(pending.button);
}

logIn.addEventListener("click", (event) => {
  event.preventDefault();
  goToLogin();
});

export async function endSession() {
  const reply = await fetch("/logout", { method: "POST" });
  if (!reply.ok) throw new Error(`the server answered ${reply.status}`);
  localStorage.removeItem("csrf");
  location.reload();
}
