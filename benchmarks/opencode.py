"""Reading OpenCode's database as its history grows: python -m benchmarks.opencode

Both databases hold the same 20 recent sessions. The large one also holds 5,000 older ones, in over a gigabyte.
"""

import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import headway
from headway.runtimes.api import Environment, File
from headway.runtimes.logs import Logs
from tests.runtimes.opencode.store import Session, Store

RECENT, OLD, CALLS, ROUNDS = 20, 5000, 25, 15
SETTINGS = ("XDG_", "CLAUDE_", "CODEX_", "OPENCLAW_", "OPENCODE_", "GEMINI_", "COPILOT_", "HEADWAY_")
OUTPUT = "a line of a file that the agent reads\n" * 220


def add_session(store: Store, calls: int) -> Session:
    session = store.session().prompt()
    for number in range(calls):
        session.run(f"cat module{number}.py", f"{number}\n{OUTPUT}")
    return session


def cpu_s(action: Callable[[], object]) -> float:
    began = time.process_time()
    action()
    return time.process_time() - began


def measure(home: Path, old: int) -> tuple[float, float]:
    """Return the CPU time of a check, and of following one more call."""
    os.environ["HOME"] = str(home)
    store = Store(home / ".local/share/opencode", time.time() - 90 * 86400)
    store.sql("BEGIN")
    for _ in range(old):
        add_session(store, CALLS).say()
    store.now = time.time() - 3600
    recent = [add_session(store, 4 * CALLS) for _ in range(RECENT)]
    store.sql("COMMIT")
    store.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    assert len(headway.check().runs) == RECENT
    check_s = statistics.median(cpu_s(headway.check) for _ in range(5))
    logs = Logs(Environment())
    (path,) = logs.log_paths(time.time() - 86400)
    logs.add(File(path, path.name))
    list(logs.read_to_end())
    steps = []
    for number in range(ROUNDS):
        recent[0].run(f"cat new{number}.py", OUTPUT)
        steps.append(cpu_s(lambda: list(logs.read_to_end())))
    step_s = statistics.median(steps)
    print(f"{path.stat().st_size / 1e6:.0f} MB: check {check_s * 1000:.0f} ms, one more call {step_s * 1000:.1f} ms")
    store.connection.close()
    return check_s, step_s


def main() -> None:
    for name in [name for name in os.environ if name.startswith(SETTINGS)]:
        del os.environ[name]
    with TemporaryDirectory() as scratch:
        small, large = measure(Path(scratch, "small"), 0), measure(Path(scratch, "large"), OLD)
    print(f"large against small: check {large[0] / small[0]:.2f}x, one more call {large[1] / small[1]:.2f}x")


if __name__ == "__main__":
    main()
