"""Run the demo in a temporary folder, and clean up afterwards."""

import os
import shutil
import signal
import site
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import takewhile
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import httpx

from headway.client import credentials
from headway.config import Config, Task, load
from headway.config.schedule import slot_name, slots_after
from headway.demo.agents import AGENTS
from headway.demo.coding_runs import Fields, coding_events, titles
from headway.model.events import Instant
from headway.server.tail import checkpoint
from headway.web import server
from headway.web.pages.rendering import DEMO_MARKER

# All other variables are dropped, so that none can point the demo at the user's own agents or server.
_INHERITED = ("PATH", "LANG", "LC_", "TZ", "TERM", "PYTHON", "LD_LIBRARY_PATH")

NIGHTS = 14
FAILED_NIGHT = 3
RUN_DURATION_S = 240.0


def run_demo(port: int, on_ready: Callable[[str], None]) -> None:
    """Serve the demo until it is interrupted. This replaces the process's environment variables."""
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    with tempfile.TemporaryDirectory(prefix="headway-demo-") as name, ExitStack() as processes:
        folder = Path(name).resolve()
        data, config_path = folder / "data", folder / "headway.toml"
        for path in (data, *(folder / project for project, _ in AGENTS.values())):
            path.mkdir(0o700, exist_ok=True)
        (data / DEMO_MARKER).touch()
        checkpoint.save(data, checkpoint.TailCheckpoint(titles=titles()))
        shutil.copyfile(Path(__file__).with_name("headway.toml"), config_path)
        _reset_environment(HOME=folder, HEADWAY_DATA=data, HEADWAY_CONFIG=config_path)
        config = load(config_path)

        def start_agents(url: str, _grpc: str | None) -> None:
            on_ready(url)
            threading.Thread(target=_send_history, args=(url, data, config), daemon=True).start()
            for agent, (project, _) in AGENTS.items():
                _start_agent(agent, folder / project, processes)

        server.serve("127.0.0.1", port, data, config, config_path, database=None, on_ready=start_agents)


def _reset_environment(**settings: Path) -> None:
    kept = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    # The agents must still be able to import a Headway that was installed with `pip install --user`.
    kept["PYTHONUSERBASE"] = site.getuserbase()
    os.environ.clear()
    os.environ.update(kept | {name: str(path) for name, path in settings.items()})


def _start_agent(name: str, folder: Path, cleanup: ExitStack) -> None:
    argv = [sys.executable, "-m", "headway.demo.agents", name]
    # A separate session keeps Ctrl-C from reaching the agent. Its stderr is dropped, as one agent fails on purpose.
    process = Popen(argv, cwd=folder, stdin=PIPE, stderr=DEVNULL, start_new_session=True)
    cleanup.enter_context(process)
    cleanup.callback(process.kill)


def _send_history(url: str, data: Path, config: Config) -> None:
    events = [event for task in config.tasks for event in _past_runs(task, time.time())]
    events += coding_events()
    checks = [event for event in events if event["kind"] == "outcome_checked"]
    # The demo may be stopped before its server has answered.
    with suppress(httpx.TransportError), httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        http.post("/api/v1/events", json=[event for event in events if event not in checks]).raise_for_status()
        # Only a verifier's checks count.
        http.headers["Authorization"] = f"Bearer {credentials.local_token('verifier', str(data), url)}"
        http.post("/api/v1/events", json=checks).raise_for_status()


def _past_runs(task: Task, now: Instant) -> Iterator[Fields]:
    """Make up past runs, which no live process could report. One failed, and the latest slot was missed."""
    if not task.schedule:
        return
    since = now - (NIGHTS + 1) * 86400
    slots = list(takewhile(lambda slot: slot.closes_at <= now, slots_after(task.schedule, since)))
    for night, slot in enumerate(slots):
        start: Fields = {"kind": "started", "agent": task.match.agent[0], "job": task.name, "project": "warehouse"}
        ended_at = slot.at + RUN_DURATION_S
        events: list[tuple[Instant, Fields]] = [(slot.at, start)]
        if slot is slots[-1]:
            events.append((slot.closes_at, {"kind": "slot_missed"}))
        elif night == FAILED_NIGHT:
            events.append((ended_at, {"kind": "failed", "reason": "disk full"}))
        else:
            check: Fields = {"kind": "outcome_checked", "source": "demo/check", "check": "restore", "result": "passed"}
            events += [(ended_at, {"kind": "claimed_done"}), (ended_at + 5, check)]
        run = slot_name(task.name, task.schedule, slot)
        for number, (at, event) in enumerate(events):
            yield {"id": str(number), "run": run, "source": "demo/history", "held_s": now - at} | event
