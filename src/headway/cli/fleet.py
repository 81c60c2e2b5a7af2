"""The list of runs: those that need a person, those at work, and a count of the rest."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from headway.cli.output import ago, dotted, indented, plain, state_label, title, way_back
from headway.engine.explain import counted, dollars, listing, short_id, state_text
from headway.model.records import Report, RunRecord, began
from headway.model.verdicts import ENDED

ROWS_SHOWN = 40
_LABEL_WIDTH = len("false success") + 2

Key = tuple[str, str]


def print_fleet(out: Console, report: Report, *, everything: bool, arguments: Sequence[str] = ()) -> None:
    """`arguments` are those that another command needs to find the same runs."""
    fleet = _Fleet(out, report, everything)
    fleet.section("Needs you", fleet.needs_you, fleet.print_trouble)
    fleet.section("At work", fleet.at_work, fleet.print_brief)
    fleet.section("Your turn", fleet.your_turn, fleet.print_idle)
    if everything:
        fleet.section("Quiet", fleet.quiet, fleet.print_brief)
    for line in fleet.footer():
        indented(out, line, 0)
    if fleet.needs_you:
        name = _shortest_name(fleet.needs_you[0], report.runs)
        command = shlex.join(["headway", "explain", name, *arguments])
        out.print(plain(f"For a verdict's evidence: {command}", "dim"), soft_wrap=True)


class _Fleet:
    def __init__(self, out: Console, report: Report, everything: bool) -> None:
        self._out, self._report, self._everything = out, report, everything
        runs = {(run.operation, run.run): run for run in report.runs}
        self._with: dict[Key, list[RunRecord]] = defaultdict(list)
        self._behind: dict[Key, list[RunRecord]] = defaultdict(list)
        self.needs_you: list[RunRecord] = []
        self.at_work: list[RunRecord] = []
        self.your_turn: list[RunRecord] = []
        self.quiet: list[RunRecord] = []
        heads = _heads_of_cycles(report, runs) | ({} if everything else _heads_of_jobs(runs))
        for key, run in runs.items():
            cause = (run.operation, run.root_cause or "")
            if run.attention and heads.get(key, key) != key:
                self._with[heads[key]].append(run)
            elif run.attention:
                self.needs_you.append(run)
            elif cause in runs and runs[cause].attention and not everything:
                self._behind[heads.get(cause, cause)].append(run)
            elif run.your_turn:
                self.your_turn.append(run)
            elif run.state in ("working", "waiting") and not _is_left_over(run, runs.get(cause)):
                self.at_work.append(run)
            else:
                self.quiet.append(run)
        self.needs_you.sort(key=lambda run: (run.state == "uncertain", run.state != "waiting", run.since))

    def section(self, heading: str, runs: list[RunRecord], print_run: Callable[[RunRecord], None]) -> None:
        if not runs:
            return
        self._out.print(Text(f"{heading} ({len(runs):,})", "bold"))
        shown = runs if self._everything else runs[:ROWS_SHOWN]
        for run in shown:
            print_run(run)
        if len(shown) < len(runs):
            self._out.print(Text(f"  and {len(runs) - len(shown):,} more; --all lists them", "dim"))
        self._out.print()

    def print_trouble(self, run: RunRecord) -> None:
        key = (run.operation, run.run)
        self._headline(run, state_label(run), others=self._with.get(key, []))
        self._detail(plain(run.why))
        if behind := self._behind.get(key):
            self._detail(plain(f"It holds up {listing([short_id(other.agent) for other in behind])}."))
        if run.response:
            self._detail(plain(f"→ {run.response}", "bold"))
        if way := way_back(run):
            self._out.print(Text(" " * (_LABEL_WIDTH + 2)) + plain(way, "dim"), soft_wrap=True)

    def print_brief(self, run: RunRecord) -> None:
        self._headline(run, state_label(run))
        self._detail(plain(run.why, "dim"))

    def print_idle(self, run: RunRecord) -> None:
        self._headline(run, state_label(run))
        self._detail(plain(dotted([run.why if run.findings else None, way_back(run)]), "dim"))

    def _headline(self, run: RunRecord, label: Text, others: list[RunRecord] | None = None) -> None:
        label.pad_right(_LABEL_WIDTH - len(label))
        facts = [
            ago(began(run), self._report.now),
            counted(run.steps, "call") if run.steps else None,
            dollars(run.cost_usd) if run.cost_usd else None,
            f"run {short_id(run.run)}" if run.run != run.agent else None,
        ]
        name = title(run) + (f", with {counted(len(others), 'other')}" if others else "")
        self._out.print(Text("  ") + label + plain(name, "bold") + plain(f"  {dotted(facts)}", "dim"), soft_wrap=True)

    def _detail(self, text: Text) -> None:
        indented(self._out, text, _LABEL_WIDTH + 2)

    def footer(self) -> Iterator[Text]:
        if not self.needs_you:
            yield Text("Nothing that could be read needs you." if self._report.problems else "Nothing needs you.")
        if self.quiet and not self._everything:
            states = Counter(state_text(run.state) if run.state in ENDED else "left unfinished" for run in self.quiet)
            tally = ", ".join(f"{number:,} {state}" for state, number in states.most_common())
            yield Text(f"{counted(len(self.quiet), 'quiet run')}: {tally}. --all lists them.", "dim")


def _shortest_name(run: RunRecord, runs: Sequence[RunRecord]) -> str:
    """A name that `headway explain` takes for this run and no other."""
    others = [other.run for other in runs if other is not run]
    if run.run in others:
        return f"{run.operation}/{run.run}"
    short = short_id(run.run)
    return run.run if any(other.startswith(short) or short_id(other) == short for other in others) else short


def _heads_of_jobs(runs: dict[Key, RunRecord]) -> dict[Key, Key]:
    """A job that has gone wrong again and again is one entry, under its latest run."""
    over = sorted((run.started_at, key, run.job) for key, run in runs.items() if run.job and run.state in ENDED)
    troubled = [(key, job) for _, key, job in over if runs[key].attention]
    latest = {job: key for key, job in troubled}
    return {key: latest[job] for key, job in troubled}


def _heads_of_cycles(report: Report, runs: dict[Key, RunRecord]) -> dict[Key, Key]:
    """One deadlock is one entry, under its first member."""
    heads: dict[Key, Key] = {}
    for operation in report.operations:
        for cycle in operation.cycles:
            keys = [(operation.operation, member) for member in cycle]
            members = [key for key in keys if key in runs and runs[key].attention and "cycle" in runs[key].reason]
            heads |= dict.fromkeys(members, members[0]) if members else {}
    return heads


def _is_left_over(run: RunRecord, cause: RunRecord | None) -> bool:
    """It waits on something that has long since stopped asking for attention."""
    return run.reason in ("needs_human", "human_overdue") or bool(cause and not cause.attention)
