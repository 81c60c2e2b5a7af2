"""What one run of a hook costs, as a multiple of a bare `python -c pass`.

    python benchmarks/hook.py [--rounds N]

Each round runs the bare interpreter and every payload once, so that both see the same load on the machine. The hook
is the installed command with its shell. It is measured spooling, and delivering to a real `headway serve`.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from headway.runtimes.claude_code.install import command
from headway.runtimes.codex import install as codex

BARE = "python -c pass"
LEANEST = "python -I -S -c pass"
FAILURE = "Exit code 1\n" + "E   TypeError: total() got an unexpected keyword argument\n" * 20 + "1 failed in 0.05s"
CLOSING = "I mended the total and committed it. All tests pass.\n\nWould you like me to open a pull request?"
SOURCE = "".join(f"{line}\tdef total_{line}(prices): return sum(prices)\n" for line in range(2000))


def turn(number: int) -> dict[str, dict[str, object]]:
    tests = {"tool_name": "Bash", "tool_input": {"command": "pytest -q"}, "tool_use_id": f"tests{number}"}
    read = {"tool_name": "Read", "tool_input": {"file_path": "cart.py"}, "tool_use_id": f"read{number}"}
    return {
        "UserPromptSubmit": {"prompt": "Make the tests pass."},
        "PreToolUse": tests,
        "PostToolUseFailure (failing tests)": tests | {"error": FAILURE},
        "PostToolUse (100 KB file)": read | {"tool_response": {"file": {"content": SOURCE}}},
        "PostToolBatch (100 KB file)": {"tool_calls": [read | {"tool_response": SOURCE}]},
        "Stop": {"background_tasks": [], "last_assistant_message": CLOSING},
    }


def codex_turn(number: int, folder: Path) -> dict[str, dict[str, object]]:
    """The turn begins at the end of a rollout of 20 MB."""
    rollout, turn = folder / "rollout.jsonl", f"t{number:06}"
    with rollout.open("a") as file:
        if not file.tell():
            print(json.dumps({"type": "session_meta", "payload": {"id": "c", "source": "cli"}}), file=file)
            file.write((json.dumps({"payload": {"type": "function_call_output", "output": SOURCE}}) + "\n") * 200)
        print(json.dumps({"payload": {"type": "task_started", "turn_id": turn}}), file=file)
    shared = {"session_id": "c", "turn_id": turn, "transcript_path": str(rollout), "cwd": os.getcwd()}
    call = {"tool_name": "Bash", "tool_input": {"command": "pytest -q"}, "tool_use_id": f"tests{number}"}
    events = {"UserPromptSubmit": {}, "PreToolUse": call, "Stop": {"last_assistant_message": CLOSING}}
    return {f"Codex {event}": shared | fields | {"hook_event_name": event} for event, fields in events.items()}


def timed(argv: list[str], stdin: bytes = b"") -> tuple[float, float]:
    """Seconds on the clock, and of processor time."""
    used, began = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    subprocess.run(argv, input=stdin, check=True)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


@contextmanager
def serving(data: Path) -> Iterator[None]:
    argv = [sys.executable, "-m", "headway", "serve", "--port", "0", "--data", str(data)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE) as server:
        if not server.stdout or not server.stdout.readline():
            sys.exit("the server did not start")
        try:
            yield
        finally:
            server.terminate()


def measure(data: Path, rounds: int) -> None:
    times = defaultdict(list)
    for number in range(rounds):
        for name, fields in turn(number).items():
            shared = {"hook_event_name": name.split()[0], "session_id": "s", "prompt_id": f"p{number}"}
            payload = json.dumps(shared | {"cwd": os.getcwd()} | fields).encode()
            times[BARE].append(timed([sys.executable, "-c", "pass"]))
            times[LEANEST].append(timed([sys.executable, "-I", "-S", "-c", "pass"]))
            times[name].append(timed(["/bin/sh", "-c", command(data)], payload))
        for name, fields in codex_turn(number, data.parent).items():
            times[name].append(timed(["/bin/sh", "-c", codex.command(data)], json.dumps(fields).encode()))
    medians = {name: list(map(statistics.median, zip(*pairs, strict=True))) for name, pairs in times.items()}
    for name, (clock, processor) in medians.items():
        ratios = f"{clock / medians[BARE][0]:.2f}x  (processor time {processor / medians[BARE][1]:.2f}x)"
        print(f"  {name:36} {clock * 1000:6.1f} ms  {ratios}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, CLAUDE_CONFIG_DIR=f"{home}/.claude", CODEX_HOME=f"{home}/.codex")
        os.environ.pop("HEADWAY_URL", None)
        for title, server in (("down", nullcontext()), ("up", serving(Path(home, "up")))):
            print(f"Server {title}, medians of {rounds}:")
            with server:
                measure(Path(home, title), rounds)


if __name__ == "__main__":
    main()
