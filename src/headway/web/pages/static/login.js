// Exchange a token, or the code in a login link, for a session.

const [form, secret, outcome, logout] = ["login", "secret", "outcome", "logout"].map((id) => document.getElementById(id));

async function logIn(body) {
  try {
    const reply = await fetch("/login", { method: "POST", body });
    const answer = await reply.json();
    if (!reply.ok) throw new Error(answer.detail);
    localStorage.setItem("csrf", answer.csrf);
    const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
    location.replace(next.origin === location.origin ? next.href : "/");
  } catch (error) {
    outcome.textContent = `That did not work: ${error.message}`;
  }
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
  if (!(await fetch("/logout", { method: "POST" })).ok) return;
  localStorage.removeItem("csrf");
  logout.hidden = true;
  outcome.textContent = "You are logged out.";
});

logout.hidden = !localStorage.getItem("csrf");
addEventListener("hashchange", followLink);
followLink();
