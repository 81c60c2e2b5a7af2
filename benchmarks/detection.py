"""Score the loop rule on real agent runs, and time it.

    python benchmarks/detection.py RUNS.jsonl.gz [FOLDER ...]

Each line of the file is a run: `source`, `label` (`outcome`, `ended`, `looping`) and `steps` (`tool`, `args`,
`result`, `error`). The rule sees the steps alone. Each folder holds agents' own logs of work that went well.
docs/benchmarks.md explains the figures.
"""

import gzip
import hashlib
import json
import math
import sys
import timeit
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import headway
from headway.detection.fingerprint import Fingerprinter
from headway.detection.loop_detector import LoopDetector, Thresholds
from headway.detection.test_output import count_failing_tests

Step = dict[str, Any]
Call = tuple[str, bool, bytes | None, bytes, int | None]

GRID = [Thresholds(*values) for values in product((12, 14, 16, 18, 20), (0.6, 0.7, 0.8, 0.9), (0.4, 0.6, 0.8))]
FALSE_ALARMS_ALLOWED = 0.015
LONG_FALSE_ALARMS_ALLOWED = 0.02
PRINTS = Fingerprinter()


@dataclass(frozen=True, eq=False)
class Run:
    source: str
    label: dict[str, Any]
    steps: list[Step]
    calls: list[Call]


def passed(run: Run) -> bool:
    return bool(run.label["outcome"] == "passed")


def passed_and_long(run: Run) -> bool:
    return passed(run) and len(run.steps) >= 20


def out_of_budget(run: Run) -> bool:
    return (run.label["outcome"], run.label["ended"]) == ("failed", "budget_exhausted")


def labelled_loop(run: Run) -> bool:
    return run.label["looping"] is True


GROUPS = {
    "False alarms": passed,
    "On 20+ steps": passed_and_long,
    "Out of budget, caught": out_of_budget,
    "Labelled loops, caught": labelled_loop,
}


def fingerprinted(steps: list[Step]) -> list[Call]:
    return [
        (step["tool"], not step["error"], PRINTS.of_input(step["args"]), output, count_failing_tests(step["result"]))
        for step in steps
        if (output := PRINTS.of_output(step["result"]))
    ]


def load(path: Path) -> list[Run]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [Run(r["source"], r["label"], r["steps"], fingerprinted(r["steps"])) for r in map(json.loads, lines)]


def loops(run: Run, thresholds: Thresholds) -> bool:
    detector = LoopDetector(thresholds)
    for call in run.calls:
        detector.observe(*call)
        if detector.loop:
            return True
    return False


def three_identical_calls(run: Run) -> bool:
    calls = [(step["tool"], step["args"]) for step in run.steps]
    return any(a == b == c for a, b, c in zip(calls, calls[1:], calls[2:], strict=False))


def choose(alarms: dict[Thresholds, set[Run]], runs: list[Run]) -> Thresholds:
    """The setting that catches most within the allowed false alarms; among equals, the quietest and most patient."""

    def merit(thresholds: Thresholds) -> tuple[float, ...]:
        def rate(group: Callable[[Run], bool]) -> float:
            members = set(filter(group, runs))
            return len(members & alarms[thresholds]) / max(len(members), 1)

        excess = max(rate(passed) - FALSE_ALARMS_ALLOWED, rate(passed_and_long) - LONG_FALSE_ALARMS_ALLOWED, 0)
        patience = (thresholds.limit, thresholds.known_output, thresholds.known_input)
        return (-excess, rate(out_of_budget), -rate(passed), *patience)

    return max(alarms, key=merit)


def share(hits: int, total: int) -> str:
    """With its 95% Wilson interval."""
    if not total:
        return "-"
    z = 1.96
    centre = (hits + z**2 / 2) / (total + z**2)
    margin = z * math.sqrt(hits * (total - hits) / total + z**2 / 4) / (total + z**2)
    return f"{hits}/{total}, {hits / total:.1%} ({100 * max(centre - margin, 0):.1f}-{100 * (centre + margin):.1f})"


def print_row(name: str, alarmed: set[Run], runs: Iterable[Run]) -> None:
    scope = list(runs)
    groups = [set(filter(group, scope)) for group in GROUPS.values()]
    print("|", " | ".join([name, *(share(len(group & alarmed), len(group)) for group in groups)]), "|")


def print_accuracy(runs: list[Run]) -> None:
    alarms = {thresholds: {run for run in runs if loops(run, thresholds)} for thresholds in {*GRID, Thresholds()}}
    sources = sorted({run.source for run in runs})
    chosen = {source: choose(alarms, [run for run in runs if run.source != source]) for source in sources}
    held_out = {run for run in runs if run in alarms[chosen[run.source]]}

    print("| Rule |", " | ".join(GROUPS), "|\n" + "|---" * (len(GROUPS) + 1) + "|")
    print_row("Step cap of 50", {run for run in runs if len(run.steps) >= 50}, runs)
    print_row("Three identical calls", set(filter(three_identical_calls, runs)), runs)
    print_row("Headway", alarms[Thresholds()], runs)
    print_row("Headway, leave one source out", held_out, runs)
    for limit in sorted({thresholds.limit for thresholds in GRID}):
        print_row(f"limit {limit}", alarms[Thresholds(limit)], runs)
    for source in sources:
        own = [run for run in runs if run.source == source]
        print_row(source, alarms[Thresholds()], own)
        print_row(f"{source} left out: {chosen[source]}", held_out, own)


def print_speed(runs: list[Run]) -> None:
    steps = [step for run in runs for step in run.steps]

    def hash_only() -> None:
        for step in steps:
            hashlib.blake2b(json.dumps([step["args"], step["result"]]).encode()).digest()

    def observe() -> None:
        for run in runs:
            detector = LoopDetector()
            for call in run.calls:
                detector.observe(*call)

    jobs = {"JSON and BLAKE2b alone": hash_only, "fingerprints": lambda: fingerprinted(steps), "loop rule": observe}
    costs = [min(timeit.repeat(job, number=1, repeat=3)) / len(steps) for job in jobs.values()]
    for name, cost in zip(jobs, costs, strict=True):
        print(f"{name}: {cost * 1e6:.1f} microseconds a call, {cost / costs[0]:.1f}x")


def print_conversations(folders: list[str]) -> None:
    """Judge agents' own logs with all the rules, and count the runs that were ever in each doubtful state."""
    runs = [run for folder in folders for run in headway.check(folder).runs]
    for state in ("stuck", "uncertain"):
        alarmed = sum(any(change.state == state for change in run.history) for run in runs)
        print(f"Real conversations, ever {state}: {share(alarmed, len(runs))}")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    path = Path(sys.argv[1])
    if not path.exists():
        print(f"Skipped: there is no {path}")
        return
    runs = load(path)
    print_accuracy(runs)
    print()
    print_speed(runs)
    if sys.argv[2:]:
        print()
        print_conversations(sys.argv[2:])


if __name__ == "__main__":
    main()
