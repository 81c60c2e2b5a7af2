"""Run the demo in a temporary folder, and clean up afterwards."""

import os
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx

from headway.client import credentials
from headway.config import Config, load
from headway.demo.agents import AGENTS
from headway.demo.coding_runs import coding_events, titles
from headway.demo.history import past_runs
from headway.server import tail_checkpoint
from headway.web import server
from headway.web.pages.rendering import DEMO_MARKER

# All other variables are dropped, so that none can point the demo at the user's own agents or server.
_INHERITED = ("PATH", "LANG", "LC_", "TZ", "TERM", "PYTHON", "LD_LIBRARY_PATH")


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
        tail_checkpoint.save(data, tail_checkpoint.TailCheckpoint(titles=titles()))
        shutil.copyfile(Path(__file__).with_name("headway.toml"), config_path)
        _reset_environment(HOME=folder, HEADWAY_DATA=data, HEADWAY_CONFIG=config_path)
        config = load(config_path)

        def start_agents(url: str, _grpc: str | None) -> None:
            on_ready(url)
            threading.Thread(target=_send_history, args=(url, data, config), daemon=True).start()
            for agent, (project, _) in AGENTS.items():
                processes.enter_context(_agent_process(agent, folder / project))

        server.serve("127.0.0.1", port, data, config, config_path, database=None, on_ready=start_agents)


def _reset_environment(**settings: Path) -> None:
    kept = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    # The agents must still be able to import a Headway that was installed with `pip install --user`.
    kept["PYTHONUSERBASE"] = site.getuserbase()
    os.environ.clear()
    os.environ.update(kept | {name: str(path) for name, path in settings.items()})


@contextmanager
def _agent_process(name: str, folder: Path) -> Iterator[None]:
    # A separate session keeps Ctrl-C from reaching the agent. Its stderr is dropped, as one agent fails on purpose.
    with subprocess.Popen(
        [sys.executable, "-m", "headway.demo.agents", name],
        cwd=folder,
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            process.kill()


def _send_history(url: str, data: Path, config: Config) -> None:
    events = [event for task in config.tasks for event in past_runs(task, time.time())]
    events += coding_events()
    checks = [event for event in events if event["kind"] == "outcome_checked"]
    # The demo may be stopped before its server has answered.
    with suppress(httpx.TransportError), httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        http.post("/api/v1/events", json=[event for event in events if event not in checks]).raise_for_status()
        # Only a verifier's checks count.
        http.headers["Authorization"] = f"Bearer {credentials.local_token('verifier', str(data), url)}"
        http.post("/api/v1/events", json=checks).raise_for_status()
