"""The same trouble in three worktrees gives three alerts that a person can tell apart."""

import json
import time

from tests.live import Server, until
from tests.notify.receivers import Webhook
from tests.outcomes.world import git, repository
from tests.runtimes.claude_code.transcript import Transcript
from tests.story import EPOCH

WORK = {"cart": "Mend the cart", "login": "Ask @everyone <b>now</b>", "search": "Speed up search"}


def alerts(webhook):
    return [alert for message in webhook.messages for alert in message["alerts"]]


def test_an_alert_names_the_worktree_branch_and_resume_command_and_a_title_only_on_request(home, tmp_path):
    shop = repository(tmp_path / "shop")
    (home / ".claude/projects/shop").mkdir(parents=True)
    with Webhook() as plain, Webhook() as titled:
        config = tmp_path / "headway.toml"
        config.write_text(f'[[notify]]\nwebhook = "{plain.url}"\n[[notify]]\nwebhook = "{titled.url}"\ntitles = true\n')
        with Server(tmp_path / "data", "--config", config):
            for name, prompt in WORK.items():
                git(shop, "worktree", "add", "-b", f"fix/{name}", tmp_path / name)
                chat = Transcript(
                    home / ".claude/projects/shop", name, cwd=str(tmp_path / name), gitBranch=f"fix/{name}"
                )
                chat.at(time.time() - 2 - EPOCH).user(prompt).opens("Bash", command="pytest")
                chat.gets("1 failed in 0.1s", is_error=True).says("All tests pass.")
            until(lambda: len(alerts(plain)) == len(alerts(titled)) == 3)

    messages = {message["alerts"][0]["incident"]["operation"]: message for message in plain.messages}
    for name in WORK:
        assert messages[name]["title"].startswith(f"claude in shop/{name} on fix/{name} made a claim")
        assert f"Resume: claude --resume {name}\n" in messages[name]["text"]
        assert messages[name]["alerts"][0]["resume"] == f"claude --resume {name}"
    assert [prompt for prompt in WORK.values() if prompt in json.dumps(plain.messages)] == []
    assert {alert["incident"]["operation"]: alert["run_title"] for alert in alerts(titled)} == WORK
    texts = "\n".join(message["text"] for message in titled.messages)
    assert ("Work: Mend the cart\n" in texts, "@everyone" in texts, "<b>" in texts) == (True, False, False)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").glob("headway.db*"))
    assert [prompt for prompt in WORK.values() if prompt.encode() in stored] == []
