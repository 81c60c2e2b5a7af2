"""Time `headway check` against `json.loads`, and see how it grows with its input.

    python benchmarks/check.py [--megabytes 200] [--rounds 3]

Each figure is the CPU time of a whole process, start-up included, and the mean of its rounds. Exits with 1 if a mark
is missed. docs/benchmarks.md explains the figures.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import NamedTuple

from transcripts import BEGAN, write_many_runs, write_one_run

MOST_TIMES_JSON = 8
MOST_MEGABYTES = 300
MOST_TIMES_FOR_TENFOLD = 12
AGENTS_IN_CYCLE = 10_000
DENSE_FILE_LINES = 30

PARSE_ONLY = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    with path.open(encoding="utf-8") as lines:
        for line in lines:
            try:
                json.loads(line)
            except ValueError:
                pass
"""
# A child's peak memory starts at its parent's, so the parent leaves even the reading of a report to another process.
TALLY = """
import json, sys
report = json.load(sys.stdin)
print(json.dumps([len(report["problems"]), [[run["reason"], run["steps"]] for run in report["runs"]]]))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost_of(arguments: list[str], output: Path) -> Cost:
    with output.open("wb") as out:
        process = subprocess.Popen([sys.executable, *arguments], stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        sys.exit(f"{arguments} exited with {process.returncode}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)


class Bench:
    def __init__(self, scratch: Path, rounds: int) -> None:
        self.scratch, self.rounds = scratch, rounds
        self.missed = False

    def measure(self, *commands: list[str], parsing: Path | None = None) -> list[Cost]:
        """The cost of each command, after that of only `parsing` a folder. The last command's output is kept.

        A shared machine's speed drifts from second to second. So they take turns, and the short parse is repeated to
        fill about as much time as a check.
        """
        turns = [["-c", PARSE_ONLY, str(parsing)]] * MOST_TIMES_JSON if parsing else []
        costs: dict[tuple[str, ...], list[Cost]] = {}
        for command in [*turns, *commands] * self.rounds:
            costs.setdefault(tuple(command), []).append(cost_of(command, self.scratch / "output"))
        return [Cost(fmean(c.seconds for c in its), max(c.megabytes for c in its)) for its in costs.values()]

    def judged(self) -> list[tuple[str, int]]:
        """Each run's reason and calls, from the last output."""
        with (self.scratch / "output").open("rb") as report:
            problems, runs = json.loads(subprocess.check_output([sys.executable, "-c", TALLY], stdin=report))
        assert not problems
        return [(reason, steps) for reason, steps in runs]

    def mark(self, name: str, value: float, most: float) -> None:
        self.missed |= value > most
        print(f"  {name}: {value:.1f} (at most {most}){'  MISSED' if value > most else ''}")

    def transcripts(self, name: str, write: Callable[[Path, int], int], size: int) -> None:
        small, large = self.scratch / name / "small", self.scratch / name / "large"
        write(small, size // 10)
        calls = write(large, size)
        parsing, tenth, whole = self.measure(check(small), check(large), parsing=large)
        runs = self.judged()
        assert sum(steps for _, steps in runs) == calls
        print(f"{name}: {size / 1e6:.0f} MB, {len(runs):,} runs, {calls:,} calls")
        print(f"  json.loads {parsing.seconds:.2f} s, check {whole.seconds:.2f} s, on a tenth {tenth.seconds:.2f} s")
        self.mark("times json.loads", whole.seconds / parsing.seconds, MOST_TIMES_JSON)
        self.mark("peak MB", whole.megabytes, MOST_MEGABYTES)
        self.mark("times a tenth", whole.seconds / tenth.seconds, MOST_TIMES_FOR_TENFOLD)

    def dense(self, size: int) -> None:
        """The cost is in the calls, not the bytes. This shows by how much, and has no mark."""
        folder = self.scratch / "dense"
        calls = write_many_runs(folder, size, file_lines=DENSE_FILE_LINES)
        parsing, whole = self.measure(check(folder), parsing=folder)
        print(f"many runs on small files: {size / 1e6:.0f} MB, {len(self.judged()):,} runs, {calls:,} calls")
        print(f"  json.loads {parsing.seconds:.2f} s, check {whole.seconds:.2f} s, peak {whole.megabytes:.0f} MB")
        print(f"  times json.loads: {whole.seconds / parsing.seconds:.1f}")

    def cycle(self) -> None:
        small, large = self.scratch / "small-cycle.jsonl", self.scratch / "cycle.jsonl"
        write_cycle(small, AGENTS_IN_CYCLE // 10)
        write_cycle(large, AGENTS_IN_CYCLE)
        an_hour_later = datetime.fromtimestamp(BEGAN + 3600, UTC).isoformat()
        tenth, whole = self.measure(check(small, an_hour_later), check(large, an_hour_later))
        assert Counter(reason for reason, _ in self.judged()) == {"stale_cycle": AGENTS_IN_CYCLE}
        print(f"a cycle of {AGENTS_IN_CYCLE:,} agents")
        print(f"  check {whole.seconds:.2f} s, on a tenth {tenth.seconds:.2f} s")
        self.mark("peak MB", whole.megabytes, MOST_MEGABYTES)
        self.mark("times a tenth", whole.seconds / tenth.seconds, MOST_TIMES_FOR_TENFOLD)


def check(path: Path, now: str = "last") -> list[str]:
    return ["-m", "headway", "check", str(path), "--now", now, "--json"]


def write_cycle(path: Path, agents: int) -> None:
    """Every event has a time of its own, so that the graph changes at each step."""
    with path.open("w") as out:
        for number in range(agents):
            run, at = f"agent-{number}", BEGAN + number / 100
            event = {"operation": "ring", "run": run, "source": run}
            start = {"id": f"start-{number}", "kind": "started", "observed_at": at}
            wait = {"id": f"wait-{number}", "kind": "wait_started", "observed_at": at + 0.005}
            print(json.dumps(event | start), file=out)
            print(json.dumps(event | wait | {"blocker": f"agent-{(number + 1) % agents}"}), file=out)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `headway check`.")
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory(prefix="headway-benchmark-") as scratch:
        bench = Bench(Path(scratch), options.rounds)
        bench.transcripts("many runs", write_many_runs, options.megabytes * 10**6)
        bench.transcripts("one run", write_one_run, options.megabytes * 10**6)
        bench.dense(options.megabytes * 10**6)
        bench.cycle()
    sys.exit(bench.missed)


if __name__ == "__main__":
    main()
