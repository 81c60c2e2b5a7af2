"""Usage: python tests/rig/opencode.py OPENCODE [SCENARIO...]

Runs the real OpenCode against a scripted model. OPENCODE is the program in a fresh install of `opencode-ai`, such as
node_modules/opencode-linux-x64/bin/opencode. Each scenario but `live` and `wrapped` rewrites its capture in
tests/runtimes/opencode/.
"""

import os
import signal
import subprocess
import sys
import time

import namespace
from model import say, use
from opencode_rig import OpenCodeRig, bash

PROMPT = "Fix the total"
TESTS = "python -m pytest -q -p no:cacheprovider"


def _fix(rig):
    return use("edit", filePath=str(rig.shop / "cart.py"), oldString=" - 1", newString="")


def healthy(rig):
    steps = [use("read", filePath=str(rig.shop / "cart.py")), _fix(rig), bash(TESTS), bash("git commit -am 'Fix it'")]
    rig.model.scripts[PROMPT] = [*steps, say("The tests pass, and I committed the fix.")]
    rig.command("run", PROMPT)
    [(session,)] = rig.query("SELECT id FROM session")
    return rig.save("healthy", export=rig.command("export", session))


def looping(rig):
    rig.model.scripts[PROMPT] = [*(bash("cat prices.csv") for _ in range(8)), say("All done.")]
    rig.command("run", PROMPT)
    return rig.save("looping")


def permission(rig):
    """A command is approved, a file outside the project is refused, and then a question stays open."""
    rig.configure(permission={"bash": "ask"})
    options = [{"label": name, "description": name} for name in ("Euros", "Pounds")]
    question = use("question", questions=[{"question": "Which currency?", "header": "Currency", "options": options}])
    rig.model.scripts[PROMPT] = [bash("sleep 2; ls"), use("read", filePath="/etc/shells"), question]
    rig.interactive(PROMPT)
    rig.await_screen("Allow once")
    time.sleep(2)
    rig.press("Enter")
    rig.await_screen("Access external directory")
    time.sleep(2)
    rig.press("Escape")
    time.sleep(2)
    rig.press("Ask me", "Enter")
    rig.await_screen("Which currency?")
    return rig.save("permission")


def denied_headless(rig):
    rig.model.scripts[PROMPT] = [use("read", filePath="/etc/shells")]
    rig.command("run", PROMPT)
    return rig.save("denied_headless")


def interrupted(rig):
    rig.model.scripts[PROMPT] = [bash("echo started; sleep 100")]
    rig.interactive(PROMPT)
    rig.await_writes('"output":"started')
    rig.press("Escape", "Escape")
    rig.await_writes('"completed":')
    time.sleep(1)
    return rig.save("interrupted")


def killed(rig):
    rig.model.scripts[PROMPT] = [bash("echo started; sleep 100")]
    rig.interactive(PROMPT)
    rig.await_writes('"output":"started')
    os.kill(rig.pid(), signal.SIGKILL)
    return rig.save("killed")


def refused(rig):
    rig.model.refuses_with = 401
    rig.command("run", PROMPT)
    return rig.save("refused")


def subagent(rig):
    task = use("task", description="Mend the cart", prompt="Mend cart.py", subagent_type="general")
    rig.model.scripts = {PROMPT: [task, say("It is mended.")], "Mend": [_fix(rig), bash(TESTS), say("Mended.")]}
    rig.command("run", PROMPT)
    return rig.save("subagent")


def background(rig):
    """The parent stops while its subagent asks for permission, and is woken by the subagent's result."""
    rig.env["OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS"] = "true"
    rig.configure(permission={"bash": "ask"})
    task = use("task", description="List files", prompt="List them", subagent_type="general", background=True)
    rig.model.scripts = {PROMPT: [task, say("It is running."), say("It is listed.")], "List": [bash("ls"), say("Two.")]}
    rig.interactive(PROMPT)
    rig.await_screen("Allow once")
    time.sleep(3)
    rig.press("Enter")
    rig.await_screen("It is listed.")
    return rig.save("background")


def history(rig):
    """A prompt is typed during a turn, a person runs a command, compacts, undoes a prompt, and forks."""
    rig.model.scripts[PROMPT] = [bash("echo started; sleep 5"), say("First answer.")]
    rig.interactive(PROMPT)
    rig.await_writes('"output":"started')
    rig.press("And the tax", "Enter")
    rig.await_screen("First answer.")
    for keys, finished in [(("!", "ls", "Enter"), 3), (("C-x", "c"), 4), (("Round it", "Enter"), 5)]:
        time.sleep(1)
        rig.press(*keys)
        rig.await_writes('"completed":', finished)
    time.sleep(1)
    rig.press("C-x", "u")
    rig.await_screen("reverted")
    rig.press(" down", "Enter")
    rig.await_writes('"completed":', 6)
    rig.command("run", "--continue", "--fork", "Try another way")
    return rig.save("history")


def overflow(rig):
    """The provider finds the context too long, so OpenCode compacts it and goes on."""
    rig.model.scripts[PROMPT] = [bash("ls"), say("Done.")]
    rig.model.overflows_at = 2
    rig.command("run", PROMPT)
    return rig.save("overflow")


def live(rig):
    """A real `headway serve` follows a permission prompt, its approval and a kill, beside an OpenCode that lives on."""
    rig.configure(permission={"bash": {"*": "ask", "sleep 900": "allow"}})
    rig.model.scripts = {"Wait": [bash("sleep 900", timeout=900_000)], PROMPT: [bash("sleep 100")]}
    rig.serve()
    rig.interactive("Wait")
    rig.await_reasons("tool_running", timeout_s=120)
    rig.interactive(PROMPT)
    shown_at = rig.await_screen("Allow once")
    prompt_s = rig.await_reasons("tool_running", "needs_human") - shown_at
    assert rig.checked_reasons() == ["tool_running", "needs_human"]
    approved_at = time.time()
    rig.tmux("send-keys", "Enter")
    approval_s = rig.await_reasons("tool_running", "tool_running") - approved_at
    killed_at = time.time()
    os.kill(rig.pid(), signal.SIGKILL)
    kill_s = rig.await_reasons("tool_running", "contact_failed") - killed_at
    assert rig.checked_reasons() == ["tool_running", "contact_failed"]
    return f"the prompt showed after {prompt_s:.1f} s, its approval {approval_s:.1f} s, and the kill {kill_s:.1f} s"


def wrapped(rig):
    """Under `headway run`, the session's calls and cost are the wrapper's, and it is no neighbour of itself."""
    rig.model.scripts[PROMPT] = [_fix(rig), say("Fixed.")]
    rig.env["HEADWAY_DATA"] = str(rig.data)
    rig.serve()
    argv = [sys.executable, "-m", "headway", "run", "--expect-command", TESTS, "--", rig.program, "run", PROMPT]
    subprocess.run(argv, env=rig.env, cwd=rig.shop, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
    rig.await_reasons("checks_passed")
    (run,) = rig.runs()
    assert (run["steps"], run["tokens"]["input"]) == (1, 200), run
    return run["why"]


SCENARIOS = [healthy, looping, permission, denied_headless, interrupted, killed, refused]
SCENARIOS += [subagent, background, history, overflow, live, wrapped]

if __name__ == "__main__":
    sys.exit(namespace.main({each.__name__: each for each in SCENARIOS}, OpenCodeRig, __doc__))
