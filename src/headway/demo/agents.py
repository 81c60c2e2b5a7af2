"""The demo's agents. Each runs as `python -m headway.demo.agents NAME`, and reports through the SDK."""

import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from headway.client import sdk

# Unrealistically short, so that problems show within a minute.
WINDOW_S = 10.0
WEEK_S = 7 * 86400

_start = partial(sdk.run, window_s=WINDOW_S, heartbeat_s=3.0)


def _call(run: sdk.Run, tool: str, input: str, output: str, ok: bool = True) -> None:
    with run.tool(tool, input=input) as call:
        time.sleep(random.uniform(0.4, 1.2))
        call.output, call.ok = output, ok
    run.usage(input_tokens=random.randint(2000, 6000), output_tokens=300, cost_usd=random.uniform(0.004, 0.02))


def _work(run: sdk.Run, steps: int = 3) -> None:
    for _ in range(steps):
        name = "".join(random.choices("bcdfghklmnprstvz", k=6))
        _call(run, random.choice(("read_file", "search", "edit_file")), f"{name}.py", f"the contents of {name}")


def _write_pages(name: str, parent: str | None = None) -> None:
    with _start(agent=name, parent=parent, metrics=["pages"], window_s=60) as run:
        for helper in () if parent else ("api-reference", "tutorials"):
            threading.Thread(target=_write_pages, args=(helper, run.token())).start()
        for pages in count(1):
            _work(run)
            run.progress(metric="pages", value=pages)
            time.sleep(2)


def _loop(name: str) -> None:
    with _start(agent=name) as run:
        _work(run, 5)
        while True:
            _call(run, "run_tests", "pytest tests/test_cart.py", "error: fixture 'cart' not found", ok=False)
            time.sleep(1)


def _wait(name: str, operation: str, steps: int, **wait: Any) -> None:
    with _start(agent=name, operation=operation) as run:
        _work(run, steps)
        with run.waiting_on(**wait):
            signal.pause()


def _finish(name: str, writes: str | None = None) -> None:
    with _start(agent=name) as run:
        _work(run)
        if writes:
            Path(writes).write_text("Written by the demo.\n")
        run.done()


def _fail(name: str) -> None:
    with _start(agent=name) as run:
        _work(run, 2)
        raise ConnectionError


def _give_up(name: str) -> None:
    with _start(agent=name) as run:
        _work(run, 2)
        run.cancel()


def _crash(name: str) -> None:
    with _start(agent=name) as run:
        _work(run)
        time.sleep(1)
        os._exit(1)


def _idle(name: str) -> None:
    with _start(agent=name):
        signal.pause()


_checkout = partial(_wait, operation="checkout-redesign")
_migration = partial(_wait, operation="migration")
_release = partial(_wait, operation="release")
_approval = partial(_release, authority="approval")

# Each agent's name, with its project and its script.
AGENTS: dict[str, tuple[str, Callable[[str], None]]] = {
    "docs-writer": ("handbook", _write_pages),
    "test-fixer": ("storefront", _loop),
    "planner": ("storefront", partial(_checkout, steps=2, agent="coder", reason="an estimate")),
    "coder": ("storefront", partial(_checkout, steps=3, agent="reviewer", reason="a review")),
    "reviewer": ("storefront", partial(_checkout, steps=6, agent="planner", reason="the plan")),
    "tester": ("storefront", partial(_checkout, steps=1, agent="coder", reason="a build")),
    "deployer": ("storefront", partial(_approval, steps=2, person="the on-call", reason="a production deploy")),
    "announcer": ("storefront", partial(_release, steps=1, agent="deployer", reason="the deploy")),
    "packager": ("storefront", partial(_release, steps=1, external="app store", reason="its review", due_in_s=WEEK_S)),
    "migrator": ("warehouse", partial(_migration, steps=2, external="CI", reason="the test suite", due_in_s=WEEK_S)),
    "translator": ("handbook", partial(_finish, writes="handbook.es.md")),
    "reporter": ("warehouse", _finish),
    "summariser": ("handbook", _finish),
    "price-importer": ("warehouse", _fail),
    "link-checker": ("handbook", _give_up),
    "crawler": ("warehouse", _crash),
    "researcher": ("handbook", _idle),
}


def _exit_with_parent() -> None:
    """Exit when standard input closes, which happens however the demo's process ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    AGENTS[sys.argv[1]][1](sys.argv[1])
