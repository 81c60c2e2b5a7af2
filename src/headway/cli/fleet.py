"""Print the list of runs for `headway check` and `headway status`."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace
from rich.text import Text

from headway.cli.output import Output, ago, dismissed_text, dotted, run_title, styled_state, terminal_hint
from headway.engine.attention import job_key, urgency
from headway.engine.explain import cost_text, counted, listing, place_text, short_id, state_text
from headway.engine.follow_up import rank
from headway.engine.titles import SEPARATOR
from headway.model.events import RunKey
from headway.model.records import Report, RunRecord, began
from headway.model.verdicts import ENDED, IN_CYCLE, ON_PERSON
from headway.reporting.wording import story

MAX_ROWS = 40
MAX_FINISHED_ROWS = 20
_LABEL_WIDTH = len("false success") + 2
_INDENT = _LABEL_WIDTH + 2
_FOLLOW_UP_STYLES = {"question": "magenta", "tests_failed": "red"}


def print_fleet(
    out: Output,
    report: Report,
    *,
    show_all: bool,
    finished_since: datetime | None = None,
    explain_arguments: Sequence[str] = (),
    proposals: Mapping[RunKey, str] | None = None,
) -> None:
    """Print the runs by section. Runs that finished before `finished_since` are only counted.

    `explain_arguments` are what `headway explain` needs to find the same runs. `proposals` has a line for each run
    whose recovery awaits approval.
    """
    fleet = _Fleet(out, report, show_all, finished_since)
    fleet.add_proposals(proposals or {})
    fleet.print_section("Needs you", fleet.needs_you, fleet.print_problem)
    fleet.print_section("To follow up", fleet.follow_ups, fleet.print_follow_up)
    fleet.print_section("At work", fleet.active, fleet.print_brief)
    fleet.print_section("Your turn", fleet.your_turn, fleet.print_idle)
    fleet.print_section("Finished", fleet.finished, fleet.print_brief, MAX_FINISHED_ROWS)
    if show_all:
        fleet.print_conversations("Quiet", fleet.quiet)
    if not fleet.needs_you:
        subject = "Nothing that could be read" if report.problems else "Nothing"
        out.row(f"{subject} needs you{' urgently' if fleet.follow_ups else ''}.")
    if fleet.quiet and not show_all:
        states = Counter(map(_quiet_state, fleet.quiet))
        counts = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        out.paragraph((f"{counted(len(fleet.quiet), 'quiet run')}: {counts}. --all lists them.", "dim"))
    if first := next(iter(fleet.needs_you + fleet.follow_ups), None):
        command = ["headway", "explain", _shortest_name(first, report.runs), *explain_arguments]
        out.row((f"For a verdict's evidence: {shlex.join(command)}", "dim"))


def to_dismiss(report: Report) -> list[RunRecord]:
    """Return the runs under "Needs you", with those that they stand for, and under "To follow up"."""
    return [run for run in report.runs if run.attention] + _Fleet(Output(), report, False, None).follow_ups


def with_follow_ups(report: Report, wanted: Container[str]) -> Report:
    """Return the report of only the runs that have one of these follow-ups."""
    runs = [run for run in report.runs if run.follow_up and run.follow_up in wanted]
    names = {run.operation for run in runs}
    return replace(report, runs=runs, operations=[each for each in report.operations if each.operation in names])


def print_follow_ups(out: Output, report: Report, *, show_all: bool) -> None:
    """Print a filtered report as one list, so that it says nothing about the runs that were left out."""
    if not report.runs:
        out.row("No run has such a follow-up.")
    fleet = _Fleet(out, report, show_all, None)
    fleet.print_section("To follow up", sorted(report.runs, key=rank), fleet.print_follow_up)


class _Fleet:
    """A report's runs, sorted into sections. Runs with the same cause share one entry."""

    def __init__(self, out: Output, report: Report, show_all: bool, finished_since: datetime | None) -> None:
        self._out, self._now, self._show_all = out, report.now, show_all
        self._merged: Counter[RunKey] = Counter()
        self._since: dict[RunKey, datetime] = {}
        self._proposals: dict[RunKey, str] = {}
        self._blocked: dict[RunKey, list[RunRecord]] = defaultdict(list)
        self.needs_you: list[RunRecord] = []
        self.follow_ups: list[RunRecord] = []
        self.active: list[RunRecord] = []
        self.your_turn: list[RunRecord] = []
        self.finished: list[RunRecord] = []
        self.quiet: list[RunRecord] = []
        runs = {run.key: run for run in report.runs}
        entry_of = self._entry_of = _entries(report.runs, show_all)
        latest = _latest_runs(report.runs)
        for key, run in runs.items():
            cause = runs.get((run.operation, run.root_cause or ""))
            is_recent = run.your_turn or not finished_since or run.last_evidence_at >= finished_since
            if run.attention and entry_of.get(key, key) != key:
                self._merged[entry := entry_of[key]] += 1
                self._since[entry] = min(began(run), self._since.get(entry) or began(runs[entry]))
            elif run.attention:
                self.needs_you.append(run)
            elif cause and cause.attention and not show_all:
                self._blocked[entry_of.get(cause.key, cause.key)].append(run)
            elif run.follow_up and is_recent and (key in latest or not run.job):
                self.follow_ups.append(run)
            elif run.your_turn:
                self.your_turn.append(run)
            elif run.state in ("working", "waiting") and not _is_abandoned(run, cause):
                self.active.append(run)
            elif run.receipt and run.state in ENDED and is_recent and key in latest and not show_all:
                self.finished.append(run)
            else:
                self.quiet.append(run)
        self.needs_you.sort(key=lambda run: (urgency(run.state, run.reason), self._began(run)))
        for section in (self.follow_ups, self.your_turn, self.finished):
            section.sort(key=rank)

    def _began(self, run: RunRecord) -> datetime:
        return self._since.get(run.key) or began(run)

    def add_proposals(self, proposals: Mapping[RunKey, str]) -> None:
        self._proposals = {self._entry_of.get(key, key): line for key, line in proposals.items()}

    def print_section(
        self, heading: str, runs: list[RunRecord], print_run: Callable[[RunRecord], None], limit: int = MAX_ROWS
    ) -> None:
        if not runs:
            return
        self._out.row((f"{heading} ({len(runs):,})", "bold"))
        shown = runs if self._show_all else runs[:limit]
        for run in shown:
            self._print_headline(run, run_title(run))
            if run.title:
                self._out.paragraph((run.title, "italic"), indent=_INDENT)
            print_run(run)
        self._out.omitted(len(runs) - len(shown))
        self._out.print()

    def print_conversations(self, heading: str, runs: list[RunRecord]) -> None:
        """Print runs by conversation, the newest first. What a conversation's runs share stands once, above them."""
        if not runs:
            return
        self._out.row((f"{heading} ({len(runs):,})", "bold"))
        conversations: dict[str, list[RunRecord]] = {}
        for run in sorted(runs, key=lambda run: run.started_at, reverse=True):
            conversations.setdefault(run.operation, []).append(run)
        had_heading = False
        for index, own in enumerate(conversations.values()):
            lead = next((run for run in own if not run.parent), own[0])
            has_heading = bool(lead.title or lead.terminal)
            if index and (has_heading or had_heading):
                self._out.print()
            had_heading = has_heading
            if has_heading:
                self._print_conversation(lead, own)
                continue
            for run in own:
                self._print_headline(run, run_title(run))
                self.print_brief(run)
        self._out.print()

    def _print_conversation(self, lead: RunRecord, runs: list[RunRecord]) -> None:
        subject = (lead.title or "").partition(SEPARATOR)[0]
        self._out.row("  ", (dotted([subject, run_title(lead)]), "bold"))
        if hint := terminal_hint(lead):
            self._out.row("  ", (hint, "dim"))
        for run in runs:
            prompt = None if len(runs) == 1 and run.title == subject else run.title
            name = run_title(run) if run.agent != lead.agent else place_text(run)
            differs = run.agent != lead.agent or name != place_text(lead)
            words = dotted([prompt and prompt.removeprefix(subject + SEPARATOR), name if differs else None])
            self._print_headline(run, words, style="")
            self.print_brief(run)

    def print_problem(self, run: RunRecord) -> None:
        self._out.paragraph(story(run), indent=_INDENT)
        if blocked := self._blocked.get(run.key):
            names = listing([short_id(other.agent) for other in blocked])
            self._out.paragraph(f"It holds up {names}.", indent=_INDENT)
        if run.response:
            self._out.paragraph((f"→ {run.response}", "bold"), indent=_INDENT)
        if proposal := self._proposals.get(run.key):
            self._out.row(" " * _INDENT, (proposal, "magenta"))
        self._print_terminal(run)

    def print_follow_up(self, run: RunRecord) -> None:
        self._out.paragraph(story(run), indent=_INDENT)
        self._print_terminal(run)

    def print_brief(self, run: RunRecord) -> None:
        seen = f" {dismissed_text(run.dismissal, self._now)}." if run.dismissal else ""
        self._out.paragraph((story(run) + seen, "dim"), indent=_INDENT)

    def print_idle(self, run: RunRecord) -> None:
        if run.receipt or run.findings:
            self.print_brief(run)
        self._print_terminal(run)

    def _print_terminal(self, run: RunRecord) -> None:
        if hint := terminal_hint(run):
            self._out.row(" " * _INDENT, (hint, "dim"))

    def _print_headline(self, run: RunRecord, name: str, style: str = "bold") -> None:
        label = run_label(run)
        label.pad_right(_LABEL_WIDTH - len(label))
        facts = [
            ago(self._began(run), self._now),
            counted(run.steps, "call") if run.steps else None,
            cost_text(run.cost_usd, run.unpriced_requests) if run.cost_usd else None,
            f"run {short_id(run.run)}" if run.run != run.agent else None,
        ]
        others = f", with {counted(self._merged[run.key], 'other')}" if run.key in self._merged else ""
        self._out.row("  ", label, (name + others, style), "  " if name else "", (dotted(facts), "dim"))


def run_label(run: RunRecord) -> Text:
    if run.reason in ON_PERSON:
        return Text("needs you", "bold magenta")
    if run.follow_up and run.state == "unverified":
        return Text(state_text(run.follow_up), _FOLLOW_UP_STYLES.get(run.follow_up, "yellow"))
    return styled_state(run.state)


def _latest_runs(runs: Sequence[RunRecord]) -> set[RunKey]:
    """Return the latest top-level run of each job, and of each other conversation."""
    ordered = sorted((run for run in runs if not run.parent), key=lambda run: run.started_at)
    latest = {job_key(run.job, run.project, run.task) if run.job else run.operation: run.key for run in ordered}
    return set(latest.values())


def _shortest_name(run: RunRecord, runs: Sequence[RunRecord]) -> str:
    """Return the shortest RUN argument that matches only this run."""
    others = [other.run for other in runs if other is not run]
    if run.run in others:
        return f"{run.operation}/{run.run}"
    short = short_id(run.run)
    return run.run if any(other.startswith(short) or short_id(other) == short for other in others) else short


def _entries(runs: Sequence[RunRecord], show_all: bool) -> dict[RunKey, RunKey]:
    """Map each run of a group to the one under which they are listed: a cycle's first, or the latest failure."""
    groups: dict[str, list[RunRecord]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.started_at, run.key)):
        if run.attention and run.group and (run.reason in IN_CYCLE or not show_all):
            groups[run.group].append(run)
    return {run.key: its[0 if run.reason in IN_CYCLE else -1].key for its in groups.values() for run in its}


def _quiet_state(run: RunRecord) -> str:
    if run.dismissal and run.state not in ENDED:
        return f"dismissed while {state_text(run.state)}"
    return state_text(run.state) if run.state in ENDED else "left unfinished"


def _is_abandoned(run: RunRecord, cause: RunRecord | None) -> bool:
    """Return whether a run waits on a person or a root cause that no longer needs attention."""
    return run.reason in ON_PERSON or bool(cause and not cause.attention)
