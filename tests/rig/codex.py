"""Run the real Codex against a scripted model and a running Headway. `make test` does not.

    npm install --prefix /tmp/cli @openai/codex@0.177.3
    python tests/rig/codex.py /tmp/cli/node_modules/@openai/codex-linux-x64/vendor/*/bin/codex [SCENARIO...]

It needs tmux, and what `namespace.py` does.
"""

import json
import os
import signal
import statistics
import sys
import time

import namespace
from codex_model import INPUT_TOKENS, OUTPUT_TOKENS, refusal, say, script, shell, use
from codex_rig import CodexRig
from recovery import CHECK, REPORT, ended
from rig import until

ERRAND = "Find the invoices."
DONE = say("Done. I wrote the summary to report.md.")
HOLD = f'{CHECK}\nhold_stop = true\nrecovery = {{ approve = "reopen" }}'
ASKING = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
SPAWN = use("spawn_agent", "collaboration", task_name="invoices", message=ERRAND)
WAIT = use("wait_agent", "collaboration", timeout_ms=90_000)
LONG_CALL = shell("touch began; sleep 100", yield_time_ms=30_000)


def start(rig, steps, errand=(), *, hooks=True, hooks_only=False):
    rig.model.scripts = {REPORT: list(steps), ERRAND: list(errand)}
    if hooks:
        rig.connect()
    rig.serve(hooks_only=hooks_only)


def run_to_end(rig, *args):
    agent = rig.headless(*args, REPORT)
    output = agent.communicate(timeout=120)[0]
    assert agent.returncode == 0, output
    return output


def ever(rig, reason):
    return any(step["reason"] == reason for run in rig.runs() for step in run["history"])


# Connecting


def consent(rig):
    """Codex runs the hooks only once its user trusts them, and `doctor` knows."""
    rig.model.scripts = {REPORT: [DONE] * 2}
    rig.connect(trusted=False)
    rig.serve(hooks_only=True)
    run_to_end(rig)
    assert (rig.runs(), "consent" in rig.hook_finding()["detail"]) == ([], True)
    rig.trust_hooks()
    assert "none has reported" in rig.hook_finding()["detail"]
    output = run_to_end(rig)
    rig.await_reasons("no_check_declared")
    assert rig.hook_finding()["status"] == "ok"
    assert "hooks.json" not in output, output
    rig.headway("disconnect", "codex", "--yes")
    assert not (rig.config / "hooks.json").exists()
    return "no hook ran before the consent, and Codex warned of none"


def own_hooks_stay_trusted(rig):
    """The user's hook is added after Headway's, so removing that one could move it."""
    rig.connect(trusted=False)
    settings = json.loads((path := rig.config / "hooks.json").read_text())
    settings["hooks"]["Stop"].append({"hooks": [{"type": "command", "command": "touch stopped"}]})
    path.write_text(json.dumps(settings, indent=2))
    rig.trust_hooks()
    rig.headway("disconnect", "codex", "--yes")
    output = run_to_end(rig)
    assert ((rig.shop / "stopped").exists(), "hooks.json" in output) == (True, False), output
    return f"it still runs: {json.dumps(json.loads(path.read_text()))}"


def overhead(rig):
    def took_s(is_off):
        rig.model.scripts = {REPORT: [*(shell(f"echo {number}") for number in range(10)), DONE]}
        began = time.monotonic()
        run_to_end(rig, "--disable" if is_off else "--enable", "hooks")
        return time.monotonic() - began

    start(rig, [])
    times = {True: [], False: []}
    for is_off in (True, False) * 5:
        times[is_off].append(took_s(is_off))
    return f"{statistics.median(times[False]):.2f} s with hooks, {statistics.median(times[True]):.2f} s without"


# Permission prompts


def answer_prompt(rig, shown, key, waiting, after):
    shown_at = rig.await_screen(shown)
    seen_s = rig.await_reasons(*waiting) - shown_at
    time.sleep(1)
    rig.tmux("send-keys", key)
    answered_at = time.time()
    cleared_s = rig.await_reasons(*after) - answered_at
    assert max(seen_s, cleared_s) < 2, (seen_s, cleared_s)
    return f"seen after {seen_s:.1f} s, cleared after {cleared_s:.1f} s"


def permission(rig, *, hooks_only=False):
    start(rig, [shell("sleep 6", **ASKING), DONE], hooks_only=hooks_only)
    rig.interactive(REPORT)
    result = answer_prompt(rig, "May I?", "y", ["needs_human"], ["starting" if hooks_only else "tool_running"])
    rig.await_reasons("no_check_declared")
    assert hooks_only or until(lambda: rig.runs()[0]["your_turn"], "the user's turn")
    return result


def permission_by_hooks_alone(rig):
    return permission(rig, hooks_only=True)


def patch_approved(rig):
    patch = json.dumps(f"*** Begin Patch\n*** Add File: {rig.shop}/notes.md\n+Notes\n*** End Patch")
    start(rig, [script(f"await tools.apply_patch({patch}); await tools.exec_command({{cmd: 'sleep 6'}})"), DONE])
    rig.interactive("--sandbox", "read-only", REPORT)
    return answer_prompt(rig, "following edits", "y", ["needs_human"], ["tool_running"])


def permission_refused(rig):
    start(rig, [shell("sleep 6", **ASKING), DONE])
    rig.interactive(REPORT)
    return answer_prompt(rig, "May I?", "Escape", ["needs_human"], ["cancelled"])


def long_prompt_counts_once(rig):
    """After 40 s the reader infers the same prompt from the rollout."""
    start(rig, [shell("sleep 6", **ASKING), say("Done.", after_s=5)])
    rig.interactive(REPORT)
    rig.await_reasons("needs_human")
    time.sleep(45)
    [run] = rig.runs()
    assert "probably" not in json.dumps(run), run
    rig.tmux("send-keys", "y")
    until(lambda: rig.runs()[0]["state"] == "working", "the wait to end", 2)
    return run["why"]


def subagent_permission(rig):
    start(rig, [SPAWN, WAIT, DONE], [shell("sleep 6", **ASKING), say("Found.")])
    rig.interactive(REPORT)
    rig.await_screen("May I?")
    until(lambda: [run["state"] for run in rig.runs()] == ["waiting"] * 2, "both to wait", 2)
    lead, child = rig.runs()
    assert (child["reason"], child["parent"]) == ("needs_human", lead["run"])
    rig.tmux("send-keys", "y")
    rig.await_reasons("no_check_declared", "no_check_declared")
    return f"{child['agent']} asked, and its parent was {lead['reason']}"


def nobody_is_asked(rig):
    """`codex exec` refuses at once, and a reviewing model takes its time."""
    start(rig, [shell("sleep 1", **ASKING), say("Done.", after_s=2)] * 2)
    run_to_end(rig)
    rig.model.review_s = 3
    rig.interactive("--config", 'approvals_reviewer="auto_review"', REPORT)
    until(lambda: [run["state"] for run in rig.runs()] == ["unverified"] * 2, "both runs to end", 90)
    assert not ever(rig, "needs_human")
    return "no wait was reported"


# Endings


def killed(rig):
    """This needs no hooks."""
    start(rig, [LONG_CALL], hooks=False)
    agent = rig.headless(REPORT)
    until((rig.shop / "began").exists, "the call")
    rig.await_reasons("tool_running")
    assert rig.lock_holders() == {agent.pid}
    agent.send_signal(signal.SIGSTOP)
    time.sleep(5)
    rig.await_reasons("tool_running", timeout_s=0)
    agent.kill()
    killed_at = time.time()
    took_s = rig.await_reasons("contact_failed") - killed_at
    assert (rig.lock_holders(), len(list(rig.config.glob("thread-writer-locks/[!.]*")))) == (set(), 1)
    return f"working while it was suspended, and {rig.runs()[0]['state']} {took_s:.1f} s after it was killed"


def killed_with_a_subagent(rig):
    start(rig, [SPAWN, WAIT], [LONG_CALL])
    agent = rig.headless(REPORT)
    until((rig.shop / "began").exists, "the call")
    until(lambda: [run["state"] for run in rig.runs()] == ["waiting", "working"], "both runs")
    agent.kill()
    rig.await_reasons("contact_failed", "contact_failed")
    return "both are unreachable"


def killed_at_a_prompt_and_resumed(rig):
    """The terminal is only a client. The lock's holder is the server that it started."""
    start(rig, [shell("sleep 6", **ASKING), DONE])
    rig.interactive(REPORT)
    rig.await_reasons("needs_human")
    rig.tmux("kill-session")
    time.sleep(3)
    rig.await_reasons("needs_human", timeout_s=0)
    os.kill(*rig.lock_holders(), signal.SIGKILL)
    rig.await_reasons("contact_failed")
    rig.interactive("resume", rig.runs()[0]["operation"])
    until(rig.lock_holders, "the thread to be opened again", 60)
    rig.await_screen("Ask Codex")
    time.sleep(3)
    rig.await_reasons("contact_failed", timeout_s=0)
    rig.type("Go on.")
    rig.await_reasons("cancelled", "no_check_declared")
    return "unreachable until the next prompt"


def interrupted(rig, *, hooks_only=False):
    start(rig, [LONG_CALL, DONE], hooks_only=hooks_only)
    rig.interactive(REPORT)
    until((rig.shop / "began").exists, "the call")
    rig.tmux("send-keys", "Escape")
    pressed_at = time.time()
    took_s = rig.await_reasons("cancelled") - pressed_at
    rig.type("Go on.")
    rig.await_reasons("cancelled", "no_check_declared")
    return f"cancelled after {took_s:.1f} s"


def interrupted_by_hooks_alone(rig):
    return interrupted(rig, hooks_only=True)


def refused_by_hooks_alone(rig):
    start(rig, [refusal()], hooks_only=True)
    assert rig.headless(REPORT).wait(60) == 1
    rig.await_reasons("failed")
    return "failed"


def review(rig):
    start(rig, [])
    assert rig.headless("review", "Look for faults.").wait(60) == 0
    rig.await_reasons("no_check_declared")
    time.sleep(3)
    [run] = rig.runs()
    assert (run["agent"], run["state"]) == ("review", "unverified")
    return run["terminal"]["resume"]


# Several sources


def counted_once(rig, *, hooks_only=False):
    rig.export_telemetry()
    start(rig, [shell("echo a"), SPAWN, WAIT, DONE], [shell("echo b"), say("Found.")], hooks_only=hooks_only)
    run_to_end(rig)
    time.sleep(3)
    found = [(run["reason"], run["steps"], run["tokens"]["input"], run["tokens"]["output"]) for run in rig.runs()]
    expected = [("no_check_declared", n, (n + 1) * INPUT_TOKENS, (n + 1) * OUTPUT_TOKENS) for n in (3, 1)]
    assert found == expected, found
    return ", ".join(sorted(source for source in rig.get("sources")["channels"] if source.startswith("codex/")))


def counted_once_without_rollouts(rig):
    return counted_once(rig, hooks_only=True)


def wrapped(rig):
    start(rig, [shell("echo a"), DONE])
    assert rig.headless(REPORT, wrapped=True).wait(60) == 0
    until(lambda: [(run["reason"], run["steps"]) for run in rig.runs()] == [("no_check_declared", 1)], "one run")
    return "`headway run`, the hooks and the rollout gave one run"


def server_stopped(rig):
    """The run begins under a server, and makes its only call and its claim without one."""
    rig.set_task('checks = [{ type = "called", tool = "exec" }]\nhold_stop = true')
    start(rig, [(shell("date > report.md")[0], 4), DONE])
    agent = rig.headless(REPORT)
    rig.await_reasons("starting")
    time.sleep(1)
    rig.server.kill()
    assert agent.wait(20) == 0
    spooled = b"".join(path.read_bytes() for path in rig.data.glob("spool/*"))
    assert (b"claimed_done" in spooled, b"report" in spooled) == (True, False)
    rig.serve()
    back_at = time.time()
    took_s = rig.await_reasons("checks_passed") - back_at
    assert not ever(rig, "check_failed")
    return f"verified {took_s:.1f} s after the server came back"


# Recoveries


def reopened(rig, *, hooks_only=False):
    rig.set_task(HOLD)
    start(rig, [shell("echo a > draft.md"), DONE, shell("echo Sums. > report.md"), DONE], hooks_only=hooks_only)
    run_to_end(rig)
    log = ended(rig, "verified")["log"]
    rig.await_reasons("checks_passed")
    assert (len(rig.get("recoveries")["recoveries"]), rig.times_told()) == (1, 1)
    return " > ".join(dict.fromkeys(entry["state"] for entry in log))


def reopened_by_hooks_alone(rig):
    return reopened(rig, hooks_only=True)


def never_writes(rig):
    rig.set_task(HOLD)
    start(rig, [step for word in "abcd" for step in (shell(f"echo {word} > draft.md"), DONE)])
    run_to_end(rig)
    recovery = ended(rig, "ineffective")
    rig.await_reasons("check_failed")
    assert (len(rig.get("recoveries")["recoveries"]), rig.times_told()) == (1, 1)
    return recovery["log"][-1]["note"]


def not_reopened_without_approval(rig):
    rig.set_task(f"{CHECK}\nhold_stop = true")
    start(rig, [shell("echo a > draft.md"), DONE])
    run_to_end(rig)
    rig.await_reasons("check_failed")
    [recovery] = rig.get("recoveries")["recoveries"]
    assert (recovery["state"], recovery["way"]["via"], rig.times_told()) == ("proposed", "paste", 0)
    return "it stopped, and the proposal has the text to paste"


def loop():
    other_ways = [shell(f"sleep 0.3; {command}") for command in ("ls -la", "date", "id", "uname -a", "df")]
    return [*[shell("cat invoices.csv")] * 20, *other_ways, say("There are no invoices.")]


def nudged(rig):
    rig.set_task('recovery = { approve = "nudge" }')
    start(rig, loop())
    run_to_end(rig)
    recovery = ended(rig, "progress_seen")
    assert rig.times_told() == 1
    first = next(number for number, request in enumerate(rig.model.requests) if "[Headway] You" in request)
    return f"after {recovery['baseline']['steps']} failing calls, in request {first + 1}: {recovery['message']}"


def subagent_nudged(rig):
    rig.set_task('recovery = { approve = "nudge" }')
    start(rig, [SPAWN, WAIT, shell("ls"), DONE], loop())
    run_to_end(rig)
    heard = {"subagent" if ERRAND in request else "lead" for request in rig.model.requests if "[Headway]" in request}
    assert (heard, rig.times_told()) == ({"subagent"}, 1)
    return "only the subagent saw it"


SCENARIOS = (
    *(consent, own_hooks_stay_trusted, overhead),
    *(permission, permission_by_hooks_alone, patch_approved, permission_refused, long_prompt_counts_once),
    *(subagent_permission, nobody_is_asked),
    *(killed, killed_with_a_subagent, killed_at_a_prompt_and_resumed),
    *(interrupted, interrupted_by_hooks_alone, refused_by_hooks_alone, review),
    *(counted_once, counted_once_without_rollouts, wrapped, server_stopped),
    *(reopened, reopened_by_hooks_alone, never_writes, not_reopened_without_approval, nudged, subagent_nudged),
)

if __name__ == "__main__":
    sys.exit(namespace.main({each.__name__: each for each in SCENARIOS}, CodexRig, __doc__))
