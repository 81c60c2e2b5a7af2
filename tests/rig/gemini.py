"""Run the real Gemini CLI against a scripted model, and capture its logs. `make test` does not.

    npm install --prefix /tmp/cli @google/gemini-cli@0.72.0
    python tests/rig/gemini.py /tmp/cli/node_modules/.bin/gemini [SCENARIO...]

The captures go to /tmp/cli/captures. `live` and `wrapped` run a Headway beside it. See namespace.py for the isolation.
"""

import os
import signal
import sys
import time

import namespace
from gemini_model import refuse, say, shell, slowly, together, use
from gemini_rig import GeminiRig
from rig import until

PROMPT = "Fix the cart total"
TESTS = shell("python3 -m unittest")
READ = use("read_file", file_path="/srv/demo/shop/cart.py")
EDIT = use("replace", file_path="/srv/demo/shop/cart.py", instruction="Fix", old_string=" - 10", new_string="")
COMMIT = shell("git commit -am 'Fix the total'")
SLOW = shell("touch ../begun; sleep 600")
CHOICES = [{"label": "Yes", "description": "Keep it"}, {"label": "No", "description": "Drop it"}]
QUESTION = use(
    "ask_user", questions=[{"question": "Keep it?", "header": "Discount", "type": "choice", "options": CHOICES}]
)
DELEGATE = use("invoke_agent", agent_name="generalist", prompt="Correct cart.py")


def run_headless(rig, name, *options):
    return rig.save(name, rig.headless(PROMPT, "--yolo", *options).communicate(timeout=200)[0])


def await_slow_command(rig):
    until((rig.home / "begun").exists, "the command", 150)


def healthy(rig):
    first = together(say("I will look first."), READ, TESTS)
    rig.script(first, EDIT, TESTS, COMMIT, say("I fixed the total and committed it. The tests pass."))
    return run_headless(rig, "healthy")


def loop(rig):
    rig.script(*[TESTS] * 14, say("All tests pass."))
    return run_headless(rig, "loop")


def refused(rig):
    rig.script(refuse(403, "PERMISSION_DENIED"))
    return run_headless(rig, "refused")


def refused_later(rig):
    rig.script(READ, refuse(403, "PERMISSION_DENIED"))
    return run_headless(rig, "refused_later")


def killed(rig):
    rig.script(SLOW)
    process = rig.headless(PROMPT, "--yolo")
    await_slow_command(rig)
    os.killpg(process.pid, signal.SIGKILL)
    return rig.save("killed")


def signalled(rig):
    """Ctrl-C in a headless run's first request."""
    rig.script(slowly(say("Too late."), 60))
    process = rig.headless(PROMPT)
    rig.await_script()
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=60)
    return rig.save("signalled")


def investigator(rig):
    """The subagent of versions that have no `invoke_agent`."""
    report = {"SummaryOfFindings": "It takes off ten.", "ExplorationTrace": [], "RelevantLocations": []}
    rig.script(use("codebase_investigator", objective="Study cart.py"), READ, use("complete_task", report=report))
    rig.script(say("It takes off ten."))
    return run_headless(rig, "investigator")


def subagent(rig):
    rig.script(
        DELEGATE, EDIT, TESTS, use("complete_task", result={"response": "Corrected."}), say("The total is fixed.")
    )
    return run_headless(rig, "subagent")


def subagent_fails(rig):
    rig.script(DELEGATE, READ, say("I give up."), say("I still give up."), say("My helper gave up."))
    return run_headless(rig, "subagent_fails")


def compressed(rig):
    """The history is compressed in the middle of a turn."""
    rig.configure(model={"compressionThreshold": 0.00001})
    rig.script(READ, shell("seq 400"), EDIT, TESTS, say("The tests pass."))
    return run_headless(rig, "compressed")


def stop_hook(rig):
    """A hook sends the agent back to work, the same way each time."""
    verdict = """'{"decision": "deny", "reason": "Finish the task."}'"""
    command = f"echo >> ../stops; if [ $(wc -l < ../stops) -lt 7 ]; then echo {verdict}; else echo {{}}; fi"
    rig.configure(hooks={"AfterAgent": [{"hooks": [{"type": "command", "command": command}]}]})
    return run_headless(rig, "stop_hook")


def background(rig):
    rig.script(shell("sleep 2; python3 -m unittest", is_background=True), use("list_background_processes"))
    rig.script(slowly(use("list_background_processes"), 4), say("The tests fail."))
    return run_headless(rig, "background")


def resumed(rig):
    rig.script(READ, say("It takes off ten."), EDIT, say("Fixed."))
    rig.headless("Explain the cart total").communicate(timeout=200)
    return run_headless(rig, "resumed", "--resume", "latest")


def permission(rig):
    """Captures the open prompt, its approval, a second prompt that is declined, and an open question."""
    rig.script(EDIT, COMMIT)
    rig.interactive(PROMPT)
    rig.await_screen("Apply this change?")
    rig.save("permission")
    rig.press("Enter")
    rig.await_screen("Allow execution")
    rig.press("Escape")
    time.sleep(4)
    rig.save("declined")
    rig.script(QUESTION)
    rig.type("Ask me what is unclear")
    rig.await_screen("Keep it?")
    return rig.save("question")


def interrupted(rig):
    """Escape during a command and during a request, and then two refusals by the provider."""
    rig.script(SLOW)
    rig.interactive(PROMPT, "--yolo")
    await_slow_command(rig)
    rig.press("Escape")
    time.sleep(4)
    rig.save("interrupted")
    rig.script(READ, slowly(say("Too late."), 60))
    rig.type("Read it instead")
    rig.await_script()
    rig.press("Escape")
    time.sleep(4)
    for script in [refuse(403, "PERMISSION_DENIED")], [READ, refuse(403, "PERMISSION_DENIED")]:
        rig.model.script = script
        rig.type("Try again")
        time.sleep(6)
    return rig.save("interrupted_and_refused")


def rewritten(rig):
    """A `!` command, a compression and a rewind, each between prompts."""

    def ask(prompt, answer, *calls):
        rig.script(*calls, say(answer))
        rig.type(prompt)
        rig.await_screen(answer)
        time.sleep(2)

    rig.interactive("!", "--yolo")
    rig.type("echo by hand")
    time.sleep(3)
    rig.press("Escape")
    time.sleep(1)
    ask("Explain the cart total", "It takes off ten.", shell("seq 300"), READ)
    ask(PROMPT, "It is fixed.", EDIT)
    rig.type("/compress")
    rig.await_screen("ompress")
    time.sleep(5)
    ask("Run the tests", "The tests pass.", TESTS)
    rig.type("/rewind")
    for key in "Up", "Enter", "Enter":
        time.sleep(2)
        rig.press(key)
    time.sleep(3)
    rig.press("C-u")
    ask("Commit it", "I committed it.", COMMIT)
    return rig.save("rewritten")


def live(rig):
    """A server follows a command's approval, the command, a kill, and a headless run's false claim."""
    rig.serve()
    rig.script(SLOW)
    rig.interactive(PROMPT)
    rig.await_screen("Allow execution")
    asked_at = time.time()
    asking_s = rig.await_reasons("needs_human") - asked_at
    rig.press("Enter")
    rig.await_reasons("tool_running")
    os.killpg(int(rig.tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
    killed_at = time.time()
    killed_s = rig.await_reasons("contact_failed") - killed_at
    rig.script(slowly(TESTS, 3), say("Done."))
    rig.headless(PROMPT, "--yolo").communicate(timeout=200)
    rig.await_reasons("contact_failed", "no_check_declared")
    run = rig.runs()[-1]
    assert (run["attention"], run["receipt"]["tests"]) == (True, "failed"), run
    return f"approval shown after {asking_s:.1f} s, kill after {killed_s:.1f} s"


def wrapped(rig):
    """`headway run` and the Gemini CLI inside it are one run."""
    rig.serve()
    rig.script(EDIT, TESTS, say("The tests pass."))
    rig.env["HEADWAY_DATA"] = str(rig.data)
    wrapper = [sys.executable, "-m", "headway", "run", "--agent", "nightly", "--"]
    rig.headless(PROMPT, "--yolo", inside=wrapper).communicate(timeout=200)
    rig.await_reasons("no_check_declared")
    [run] = rig.runs()
    assert (run["steps"], run["receipt"]["tests"]) == (2, "passed"), run
    rig.script(refuse(403, "PERMISSION_DENIED"))
    rig.headless(PROMPT, inside=wrapper).communicate(timeout=200)
    rig.await_reasons("no_check_declared", "failed")
    return run["why"]


SCENARIOS = (
    live,
    wrapped,
    healthy,
    loop,
    refused,
    refused_later,
    killed,
    signalled,
    investigator,
    subagent,
    subagent_fails,
    compressed,
    stop_hook,
    background,
    resumed,
    permission,
    interrupted,
    rewritten,
)

if __name__ == "__main__":
    sys.exit(namespace.main({each.__name__: each for each in SCENARIOS}, GeminiRig, __doc__))
