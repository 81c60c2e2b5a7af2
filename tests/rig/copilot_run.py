"""Run the real Copilot CLI against a scripted model and a running Headway. `make test` does not.

    npm install --prefix /tmp/cli @github/copilot@1.0.102
    python tests/rig/copilot_run.py /tmp/cli/node_modules/@github/copilot-linux-x64/copilot [SCENARIO...]

It needs Linux, root, unshare, ip and tmux, and no account: Copilot CLI runs offline, with a provider of its own on
loopback. Each scenario leaves its trimmed log in `captures/`, in the current folder.
"""

import os
import signal
import subprocess
import sys
import time

import namespace
from copilot_rig import CopilotRig, bash
from model import refuse, say, use

DONE = "no_check_declared"
ALLOW = "--allow-all"


def _fix(rig):
    return use("edit", path=str(rig.shop / "test_cart.py"), old_str="90", new_str="100")


def healthy(rig):
    commit = bash("git commit -am 'Fix the total'")
    steps = [bash("pytest -q"), _fix(rig), bash("pytest -q"), commit, say("All tests pass, and I committed the fix.")]
    rig.model.scripts = {"Fix the cart.": steps}
    rig.headless("Fix the cart.", ALLOW).wait(120)
    rig.await_reasons(DONE)
    return rig.runs()[0]["why"]


def loop(rig):
    rig.model.scripts = {"Deploy it.": [bash("./deploy.sh")] * 5 + [say("I give up.", after_s=4)]}
    agent = rig.headless("Deploy it.", ALLOW)
    rig.await_reasons("loop", timeout_s=90)
    assert agent.poll() is None
    agent.wait(90)
    rig.await_reasons(DONE)
    return f"stuck at call {rig.runs()[0]['history'][-2]['steps']} of 5, until its claim"


def autopilot(rig):
    rig.model.scripts = {"Finish it.": [say("I cannot go on without the key.")] * 9}
    rig.headless("Finish it.", ALLOW, "--autopilot", "--max-autopilot-continues", "7").wait(120)
    rig.await_reasons(DONE)
    assert "loop" in [change["reason"] for change in rig.runs()[0]["history"]]
    return rig.runs()[0]["why"]


def permission(rig):
    question = use("ask_user", message="Which tag?", requestedSchema={"properties": {"tag": {"type": "string"}}})
    rig.model.scripts = {"Release it.": [bash("mkdir release && sleep 4"), question, say("Released.")]}
    rig.interactive("Release it.")
    asked_at = rig.await_screen("Do you want")
    shown_s = rig.await_reasons("needs_human") - asked_at
    time.sleep(2)
    approved_at = time.time()
    rig.tmux("send-keys", "Enter")
    cleared_s = rig.await_reasons("tool_running") - approved_at
    rig.await_screen("Which tag?")
    rig.await_reasons("needs_human")
    rig.type("v2.5")
    rig.await_reasons(DONE)
    rig.exit()
    assert max(shown_s, cleared_s) < 2, (shown_s, cleared_s)
    return f"needs_human {shown_s:.2f} s after the prompt; cleared {cleared_s:.2f} s after approval"


def interrupted(rig):
    rig.model.scripts = {"Build it.": [bash("sleep 60"), say("Nothing was built.")]}
    rig.interactive("Build it.", ALLOW)
    rig.await_reasons("tool_running", timeout_s=90)
    time.sleep(1)
    rig.tmux("send-keys", "C-c")
    rig.await_reasons("cancelled")
    time.sleep(2)
    rig.type("What happened?")
    rig.await_reasons("cancelled", DONE)
    rig.exit()
    return "cancelled, and the next prompt is a run of its own"


def killed(rig):
    rig.model.scripts = {"Build it.": [bash("sleep 60"), say("Built.")]}
    agent = rig.headless("Build it.", ALLOW)
    rig.await_reasons("tool_running", timeout_s=90)
    [lock] = rig.locks()
    killed_at = time.time()
    os.kill(int(lock.read_text()), signal.SIGKILL)
    agent.wait(30)
    took_s = rig.await_reasons("contact_failed") - killed_at
    rig.assert_agreement()
    _, *resume = rig.runs()[0]["terminal"]["resume"].split()
    rig.headless("Go on.", ALLOW, *resume).wait(90)
    rig.await_reasons("cancelled", DONE)
    return f"unreachable {took_s:.2f} s after the kill; its resume command reopened it"


def refused(rig):
    rig.model.scripts = {"List it.": [bash("ls"), *[refuse(401, "authentication_error")] * 20]}
    rig.headless("List it.", ALLOW).wait(120)
    rig.await_reasons("failed")
    return rig.runs()[0]["why"]


def subagent(rig):
    def task(prompt, **more):
        return use("task", name="helper", agent_type="general-purpose", description=prompt, prompt=prompt, **more)

    rig.model.scripts = {
        "Delegate it.": [task("Mend it."), task("Test it.", mode="background"), say("Waiting."), say("Tests pass.")],
        "Mend it.": [_fix(rig), say("Mended.")],
        "Test it.": [bash("pytest -q; sleep 3"), say("They pass.")],
    }
    rig.headless("Delegate it.", ALLOW).wait(120)
    rig.await_reasons(DONE, DONE, DONE)
    return rig.runs()[0]["why"]


def background(rig):
    poll = use("read_bash", shellId="tests", delay=1)
    steps = [bash("sleep 14; pytest -q", mode="async", shellId="tests"), *[poll] * 5, say("They are still running.")]
    rig.model.scripts = {"Run the tests.": [*steps, say("One test fails.")]}
    rig.headless("Run the tests.", ALLOW).wait(120)
    rig.await_reasons(DONE)
    assert not {"stuck", "uncertain"} & {change["state"] for change in rig.runs()[0]["history"]}
    return rig.runs()[0]["why"]


def wrapped(rig):
    rig.model.scripts = {"Fix the cart.": [_fix(rig), bash("sleep 3"), say("Fixed.")]}
    argv = [sys.executable, "-m", "headway", "run", "--", rig.copilot, "-p", "Fix the cart.", ALLOW]
    subprocess.run(argv, env=rig.env, cwd=rig.shop, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    rig.await_reasons(DONE)
    assert rig.runs()[0]["receipt"]["edited"]
    return "`headway run` and the log are one run"


def _served(scenario):
    def run(rig):
        (rig.config / "session-state").mkdir()
        rig.serve()
        result = scenario(rig)
        rig.save(scenario.__name__)
        if scenario is not wrapped:
            rig.assert_agreement()
        return result

    return run


if __name__ == "__main__":
    scenarios = healthy, loop, autopilot, permission, interrupted, killed, refused, subagent, background, wrapped
    sys.exit(namespace.main({each.__name__: _served(each) for each in scenarios}, CopilotRig, __doc__))
