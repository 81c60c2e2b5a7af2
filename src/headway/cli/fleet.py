"""Print the list of runs for `headway check` and `headway status`."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rich.text import Text

from headway.cli.output import Output, ago, dotted, run_title, styled_state, terminal_hint
from headway.engine.explain import counted, dollars, listing, short_id, state_text
from headway.model.events import RunKey
from headway.model.records import Report, RunRecord, began
from headway.model.verdicts import ENDED

MAX_ROWS = 40
_LABEL_WIDTH = len("false success") + 2
_INDENT = _LABEL_WIDTH + 2
_WAITS_ON_PERSON = ("needs_human", "human_overdue")


def print_fleet(out: Output, report: Report, *, show_all: bool, explain_arguments: Sequence[str] = ()) -> None:
    """Print the runs by section. `explain_arguments` are what `headway explain` needs to find the same runs."""
    fleet = _Fleet(out, report, show_all)
    fleet.print_section("Needs you", fleet.needs_you, fleet.print_problem)
    fleet.print_section("At work", fleet.active, fleet.print_brief)
    fleet.print_section("Your turn", fleet.your_turn, fleet.print_idle)
    if show_all:
        fleet.print_section("Quiet", fleet.quiet, fleet.print_brief)
    if not fleet.needs_you:
        out.row("Nothing that could be read needs you." if report.problems else "Nothing needs you.")
    if fleet.quiet and not show_all:
        states = Counter(state_text(run.state) if run.state in ENDED else "left unfinished" for run in fleet.quiet)
        counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        out.paragraph((f"{counted(len(fleet.quiet), 'quiet run')}: {counts}. --all lists them.", "dim"))
    if fleet.needs_you:
        command = ["headway", "explain", _shortest_name(fleet.needs_you[0], report.runs), *explain_arguments]
        out.row((f"For a verdict's evidence: {shlex.join(command)}", "dim"))


class _Fleet:
    """A report's runs, sorted into sections. Runs with the same cause share one entry."""

    def __init__(self, out: Output, report: Report, show_all: bool) -> None:
        self._out, self._now, self._show_all = out, report.now, show_all
        self._merged: Counter[RunKey] = Counter()
        self._blocked: dict[RunKey, list[RunRecord]] = defaultdict(list)
        self.needs_you: list[RunRecord] = []
        self.active: list[RunRecord] = []
        self.your_turn: list[RunRecord] = []
        self.quiet: list[RunRecord] = []
        runs = {run.key: run for run in report.runs}
        entry_of = _cycle_entries(report, runs) | ({} if show_all else _job_entries(runs))
        for key, run in runs.items():
            cause = runs.get((run.operation, run.root_cause or ""))
            if run.attention and entry_of.get(key, key) != key:
                self._merged[entry_of[key]] += 1
            elif run.attention:
                self.needs_you.append(run)
            elif cause and cause.attention and not show_all:
                self._blocked[entry_of.get(cause.key, cause.key)].append(run)
            elif run.your_turn:
                self.your_turn.append(run)
            elif run.state in ("working", "waiting") and not _is_abandoned(run, cause):
                self.active.append(run)
            else:
                self.quiet.append(run)
        self.needs_you.sort(key=lambda run: (run.state == "uncertain", run.state != "waiting", run.since))

    def print_section(self, heading: str, runs: list[RunRecord], print_run: Callable[[RunRecord], None]) -> None:
        if not runs:
            return
        self._out.row((f"{heading} ({len(runs):,})", "bold"))
        shown = runs if self._show_all else runs[:MAX_ROWS]
        for run in shown:
            self._print_headline(run)
            print_run(run)
        self._out.omitted(len(runs) - len(shown))
        self._out.print()

    def print_problem(self, run: RunRecord) -> None:
        self._out.paragraph(run.why, indent=_INDENT)
        if blocked := self._blocked.get(run.key):
            names = listing([short_id(other.agent) for other in blocked])
            self._out.paragraph(f"It holds up {names}.", indent=_INDENT)
        if run.response:
            self._out.paragraph((f"→ {run.response}", "bold"), indent=_INDENT)
        if hint := terminal_hint(run):
            self._out.row(" " * _INDENT, (hint, "dim"))

    def print_brief(self, run: RunRecord) -> None:
        self._out.paragraph((run.why, "dim"), indent=_INDENT)

    def print_idle(self, run: RunRecord) -> None:
        self._out.paragraph((dotted([run.why if run.findings else None, terminal_hint(run)]), "dim"), indent=_INDENT)

    def _print_headline(self, run: RunRecord) -> None:
        label = Text("needs you", "bold magenta") if run.reason in _WAITS_ON_PERSON else styled_state(run.state)
        label.pad_right(_LABEL_WIDTH - len(label))
        facts = [
            ago(began(run), self._now),
            counted(run.steps, "call") if run.steps else None,
            dollars(run.cost_usd) if run.cost_usd else None,
            f"run {short_id(run.run)}" if run.run != run.agent else None,
        ]
        others = f", with {counted(self._merged[run.key], 'other')}" if run.key in self._merged else ""
        self._out.row("  ", label, (run_title(run) + others, "bold"), (f"  {dotted(facts)}", "dim"))


def _shortest_name(run: RunRecord, runs: Sequence[RunRecord]) -> str:
    """Return the shortest RUN argument that matches only this run."""
    others = [other.run for other in runs if other is not run]
    if run.run in others:
        return f"{run.operation}/{run.run}"
    short = short_id(run.run)
    return run.run if any(other.startswith(short) or short_id(other) == short for other in others) else short


def _job_entries(runs: dict[RunKey, RunRecord]) -> dict[RunKey, RunKey]:
    """Map each ended run of a job that needs attention to the latest such run, under which they are listed."""
    ended = sorted(
        (run.started_at, key, run.job) for key, run in runs.items() if run.job and run.state in ENDED and run.attention
    )
    latest = {job: key for _, key, job in ended}
    return {key: latest[job] for _, key, job in ended}


def _cycle_entries(report: Report, runs: dict[RunKey, RunRecord]) -> dict[RunKey, RunKey]:
    """Map each member of a wait cycle to the first member, under which they are listed."""
    entries: dict[RunKey, RunKey] = {}
    for operation in report.operations:
        for cycle in operation.cycles:
            keys = [(operation.operation, member) for member in cycle]
            members = [key for key in keys if key in runs and runs[key].attention and "cycle" in runs[key].reason]
            entries |= dict.fromkeys(members, members[0])
    return entries


def _is_abandoned(run: RunRecord, cause: RunRecord | None) -> bool:
    """Return whether a run waits on a person or a root cause that no longer needs attention."""
    return run.reason in _WAITS_ON_PERSON or bool(cause and not cause.attention)
