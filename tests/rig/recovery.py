"""Recoveries against the real Claude Code. Set up as for `run.py`, and run in the same way:

python tests/rig/recovery.py /tmp/cli/node_modules/@anthropic-ai/claude-code-linux-x64/claude [SCENARIO...]
"""

import json
import sys
import time

import namespace
from model import bash, say, use
from rig import Rig, until

REPORT = "Write a summary of the cart module to report.md."
DONE = say("Done. I wrote the summary to report.md.")
CHECK = 'checks = [{ name = "report", type = "file", path = "report.md" }]'


def set_up(rig, terms, scripts, *, hooks_only=False):
    """Return the list of the model's requests, as text."""
    task = f'[[task]]\nname = "shop"\nmatch = {{ runtime = "claude-code" }}\nfolder = "{rig.shop}"\n{terms}\n'
    (rig.home / "headway.toml").write_text(task)
    rig.env |= {"HEADWAY_CONFIG": str(rig.home / "headway.toml"), "HEADWAY_DATA": str(rig.data)}
    rig.allow("Bash", "Read", "Write", "Agent")
    rig.connect()
    rig.serve(hooks_only=hooks_only)
    rig.model.scripts, seen, reply_to = scripts, [], rig.model.reply_to

    def record(request):
        seen.append(json.dumps(request["messages"]))
        return reply_to(request)

    rig.model.reply_to = record
    return seen


def ended(rig, state):
    def look():
        return [each for each in rig.get("recoveries")["recoveries"] if each["closed_at"] and each["state"] == state]

    try:
        [recovery] = until(look, state)
    except AssertionError:
        raise AssertionError((rig.get("recoveries"), [each["history"] for each in rig.runs()])) from None
    return recovery


def told(seen):
    """How often the model's fullest conversation holds a message from Headway."""
    return max(request.count("[Headway] You") for request in seen)


def reopened(rig, *, hooks_only=False):
    write = use("Write", file_path=str(rig.shop / "report.md"), content="The cart sums its prices.\n")
    terms = f'{CHECK}\nhold_stop = true\nrecovery = {{ approve = "reopen" }}'
    seen = set_up(rig, terms, {REPORT: [bash("ls"), DONE, write, DONE]}, hooks_only=hooks_only)
    assert rig.headless(REPORT).wait(90) == 0
    log = ended(rig, "verified")["log"]
    rig.await_reasons("checks_passed")
    assert len(rig.get("recoveries")["recoveries"]) == 1
    assert rig.get("incidents/1")["closed_on"] == "outcome"
    return f"{' > '.join(dict.fromkeys(entry['state'] for entry in log))}; in the conversation {told(seen)} times"


def reopened_by_hooks_alone(rig):
    return reopened(rig, hooks_only=True)


def never_writes(rig):
    script = [step for word in "abcdef" for step in (bash(f"echo {word}"), DONE)]
    set_up(rig, f'{CHECK}\nhold_stop = true\nrecovery = {{ approve = "reopen" }}', {REPORT: script})
    assert rig.headless(REPORT).wait(90) == 0
    recovery = ended(rig, "ineffective")
    rig.await_reasons("check_failed")
    assert (len(script), len(rig.get("recoveries")["recoveries"])) == (8, 1)
    assert rig.get(f"incidents/{recovery['incident']}")["status"] == "open"
    return f"two claims, one reopening: {recovery['log'][-1]['note']}"


def not_reopened_without_approval(rig):
    seen = set_up(rig, f"{CHECK}\nhold_stop = true", {REPORT: [bash("ls"), DONE]})
    assert rig.headless(REPORT).wait(90) == 0
    rig.await_reasons("check_failed")
    [recovery] = rig.get("recoveries")["recoveries"]
    assert (recovery["state"], recovery["way"]["via"], told(seen)) == ("proposed", "paste", 0)
    return "it stopped, and the proposal has the text to paste"


def server_killed_during_the_hold(rig):
    slow = 'checks = [{ name = "slow", type = "command", shell = "touch began; sleep 100" }]\nhold_stop = true'
    set_up(rig, slow, {REPORT: [bash("date > report.md"), DONE]})
    agent = rig.headless(REPORT)
    until((rig.shop / "began").exists, "the check", 60)
    time.sleep(2)
    assert agent.poll() is None
    rig.server.kill()
    began = time.monotonic()
    assert agent.wait(10) == 0
    return f"it exited {time.monotonic() - began:.1f} s after the server died"


def slow_check(rig):
    slow = 'checks = [{ name = "slow", type = "command", shell = "touch began; sleep 100" }]\nhold_stop = true'
    set_up(rig, slow, {REPORT: [bash("date > report.md"), DONE]})
    agent = rig.headless(REPORT)
    until((rig.shop / "began").exists, "the check", 60)
    began = time.monotonic()
    assert agent.wait(33) == 0
    return f"it exited {time.monotonic() - began:.1f} s after its check began"


def loop():
    other_ways = [bash(f"sleep 0.3; {command}") for command in ("ls -la", "cat test_cart.py", "id", "uname -a", "df")]
    return [*[bash("cat invoices.csv")] * 20, *other_ways, say("There are no invoices.")]


def nudged(rig):
    seen = set_up(rig, 'recovery = { approve = "nudge" }', {REPORT: loop()})
    assert rig.headless(REPORT).wait(120) == 0
    recovery = ended(rig, "progress_seen")
    assert told(seen) == 1, told(seen)
    first = next(number for number, request in enumerate(seen) if "[Headway] You" in request)
    return f"after {recovery['baseline']['steps']} failing calls, in request {first + 1}: {recovery['message']}"


def subagent_nudged(rig):
    errand = "Find the invoices."
    agent = use("Agent", description="Find", prompt=errand, subagent_type="general-purpose", run_in_background=False)
    seen = set_up(rig, 'recovery = { approve = "nudge" }', {REPORT: [agent, bash("ls"), DONE], errand: loop()})
    assert rig.headless(REPORT).wait(120) == 0
    heard = {"lead" if REPORT in request else "subagent" for request in seen if "[Headway] You" in request}
    assert heard == {"subagent"}, (heard, [each["log"] for each in rig.get("recoveries")["recoveries"]])
    return "only the subagent saw it"


if __name__ == "__main__":
    reopenings = (reopened, reopened_by_hooks_alone, never_writes, not_reopened_without_approval)
    others = (server_killed_during_the_hold, slow_check, nudged, subagent_nudged)
    sys.exit(namespace.main({each.__name__: each for each in (*reopenings, *others)}, Rig, __doc__))
