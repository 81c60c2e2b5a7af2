"""Check on random splits that calibrated limits raise no more false alarms than were asked for.

    python benchmarks/calibration.py [RUNS.jsonl.gz]

Each split calibrates on some good runs, binds the limits to others as a contract, and watches those through the judge.
The file is that of benchmarks/detection.py, with each step's `t` and `tokens`. docs/benchmarks.md has the figures.
"""

import gzip
import json
import sys
from collections.abc import Iterator
from fractions import Fraction
from itertools import groupby
from pathlib import Path
from random import Random
from statistics import fmean, quantiles, stdev
from typing import Any

from msgspec.structs import asdict

from headway.calibration import Limits, ProgressGaps, choose_limits, good_run
from headway.detection.fingerprint import Fingerprinter
from headway.detection.test_output import count_failing_tests
from headway.engine.judge import Judge
from headway.engine.run import findings, warrants_attention
from headway.model import events as ev

SPLITS = 500
HELD_OUT = 10
SYNTHETIC_RUNS = 2000
# The rate asked for, and how many runs to calibrate on. The fewest allowed is the hardest case.
SETTINGS = (("0.1", 29), ("0.05", 59), ("0.05", 200), ("0.01", 299))
PRINTS = Fingerprinter()

Events = list[ev.Event]


class Script:
    """Writes one run's events."""

    def __init__(self, name: str, **started: Any) -> None:
        self.name, self.at = name, 1e9
        self.events: Events = []
        self.add(ev.Started, **started)

    def add(self, kind: type[ev.Event], after: float = 0, **fields: Any) -> None:
        self.at += after
        number = len(self.events)
        names = {"id": f"e{number}", "run": self.name, "operation": self.name, "source": "agent"}
        self.events.append(kind(**names, source_seq=number, observed_at=self.at, **fields))


def synthetic_run(name: str, rng: Random) -> Events:
    """Heavy tails in time, idle steps and cost, drawn apart: the worst case for limits that share one rate."""
    declares = rng.random() < 0.3
    run = Script(name, agent="worker", metrics=("items",) if declares else ())
    for item in range(rng.randint(2, 5)):
        for step in range(min(int(rng.paretovariate(1.2)) + 2, 60), 0, -1):
            call = f"{item}.{step}"
            run.add(ev.Usage, 10 * rng.paretovariate(1.5), input_tokens=900, cost_usd=rng.lognormvariate(-4, 1.5))
            run.add(ev.ToolStarted, 1, call=call, tool="shell", timeout_s=rng.choice((None, 600)))
            # Only an item's last call shows its content, so only that one can be progress.
            content = {"input": PRINTS.of_input(call), "output": PRINTS.of_output(f"made {item}")} if step == 1 else {}
            run.add(ev.ToolFinished, 5 * rng.paretovariate(1.2), call=call, ok=True, **content)
        if declares:
            run.add(ev.Progress, metric="items", value=item)
        if rng.random() < 0.2:
            run.add(ev.WaitStarted, 1, wait=f"w{item}", blocker="ci", blocker_type="external", due_in_s=7200)
            run.add(ev.WaitEnded, rng.uniform(60, 7000), wait=f"w{item}")
    run.add(ev.ClaimedDone, 10 * rng.paretovariate(1.5))
    return run.events


def recorded_run(record: dict[str, Any]) -> Events:
    """A passed run, with the publisher's outcome as its check. Steps with no time are a second apart."""
    run, elapsed = Script(record["id"]), 0.0
    for number, step in enumerate(record["steps"]):
        took = 1.0 if step["t"] is None else max(step["t"] - elapsed, 0.0)
        elapsed += took
        if step["tokens"]:
            run.add(ev.Usage, took, input_tokens=step["tokens"])
            took = 0.0
        content = {"input": PRINTS.of_input(step["args"]), "output": PRINTS.of_output(step["result"])}
        outcome = {"ok": not step["error"], "failing_tests": count_failing_tests(step["result"])}
        run.add(ev.ToolFinished, took + 0.001, call=str(number), tool=step["tool"], **content, **outcome)
    run.add(ev.ClaimedDone, 1)
    names = {"id": "check", "run": run.name, "operation": run.name, "source": "publisher"}
    return [*run.events, ev.OutcomeChecked(**names, observed_at=run.at + 1, check="outcome", result="passed")]


def measured(events: Events) -> ProgressGaps:
    judge = Judge()
    judge.advance(events, events[-1].observed_at)
    (run,) = judge.runs.values()
    good = good_run(run)
    assert good, f"{run.id} is {run.verdict.state}"
    return good.gaps


def alarms(events: Events, limits: Limits) -> set[str]:
    """The reasons and findings that would have called a person at any time in the run, under these limits."""
    start = events[0]
    names = {"id": "contract", "run": start.run, "operation": start.operation, "source": "headway"}
    contract = ev.ContractBound(**names, observed_at=start.observed_at, depends_on=(start.id,), **asdict(limits))
    judge, raised = Judge(), set[str]()
    for at, batch in groupby([contract, *events], lambda event: event.observed_at):
        for run in judge.advance(batch, at):
            if warrants_attention(run):
                raised.update(set(findings(run)) - {"ended_on_failure"})
    (run,) = judge.runs.values()
    return raised | {change.verdict.reason for change in run.history if change.verdict.state in ("stuck", "uncertain")}


def populations(path: Path | None) -> Iterator[tuple[str, list[Events]]]:
    rng = Random(0)
    yield "Synthetic", [synthetic_run(f"r{number}", rng) for number in range(SYNTHETIC_RUNS)]
    if not path or not path.exists():
        print("Skipped the recorded runs: there is no file of them.", file=sys.stderr)
        return
    by_source: dict[str, list[Events]] = {}
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for record in map(json.loads, lines):
            if record["label"]["outcome"] == "passed":
                by_source.setdefault(record["source"], []).append(recorded_run(record))
    yield from sorted(by_source.items())


def print_row(name: str, runs: list[tuple[Events, ProgressGaps]], rate: Fraction, size: int) -> None:
    rng = Random(f"{name} {rate} {size}")
    by_limits, with_loops, windows = [], [], []
    for _ in range(SPLITS):
        drawn = rng.sample(runs, size + HELD_OUT)
        limits = choose_limits([gaps for _, gaps in drawn[:size]], rate)
        assert limits
        raised = [alarms(events, limits) for events, _ in drawn[size:]]
        by_limits.append(fmean(bool(each - {"loop"}) for each in raised))
        with_loops.append(fmean(map(bool, raised)))
        windows.append(limits.window_s)
    mean, margin = 100 * fmean(by_limits), 196 * stdev(by_limits) / SPLITS**0.5
    alarmed = f"{round(sum(by_limits) * HELD_OUT)}, {mean:.1f}% ({max(mean - margin, 0):.1f}-{mean + margin:.1f})"
    deciles = quantiles(windows, n=10)
    cells = (f"{name} ({len(runs):,})", f"{float(rate):.0%}", size, alarmed, f"{fmean(with_loops):.1%}")
    print("|", *(f"{cell} |" for cell in cells), f"{deciles[0]:,.0f}-{deciles[-1]:,.0f} s |", flush=True)


def main() -> None:
    if len(sys.argv) > 2:
        sys.exit(__doc__)
    print(f"| Runs | Asked | Calibrated on | Alarms in {SPLITS * HELD_OUT:,} | With the loop rule | Window |")
    print("|---" * 6 + "|")
    for name, stories in populations(Path(sys.argv[1]) if sys.argv[1:] else None):
        runs = [(events, measured(events)) for events in stories]
        for rate, size in SETTINGS:
            if size + HELD_OUT <= len(runs):
                print_row(name, runs, Fraction(rate), size)


if __name__ == "__main__":
    main()
