"""What is known of who may have written what, and when. A run and its subagents are one party."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from math import inf
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from headway.config.checks import Check, FileCheck, JunitCheck
from headway.detection.fingerprint import Fingerprinter
from headway.engine.judge import Judge
from headway.engine.run import RunState
from headway.model import events as ev
from headway.model.events import Instant
from headway.outcomes.workspace.snapshot import top_of

SLACK_S = 2.0
"""How far a call's recorded times may be from its real ones."""
AT_WORK = (
    "starting",
    "progress",
    "active",
    "busy",
    "overrunning",
    "tool_running",
    "tool_silent",
    "no_progress_signal",
    "loop",
    "no_progress",
)

_ONLY_READS = re.compile(r"(?i)(?:web_?|tool)?(?:read|grep|glob|search|fetch|list|view|ls|todo|ask)[a-z_]*")

Span = tuple[Instant, Instant]


class Party(Struct, frozen=True, kw_only=True):
    """Paths are keyed hashes."""

    id: str
    began_at: Instant
    ended_at: Instant = inf
    spans: tuple[Span, ...]
    """When it may have changed something. Without a log, that is all the time that it ran."""
    test_spans: tuple[Span, ...] = ()
    """When a call of its ran tests and made no edit."""
    has_log: bool = False
    files: frozenset[str] = frozenset()
    """The files that its log shows it changing."""
    edited_at: Mapping[str, Instant] = {}
    """When it last did so."""
    earlier_files: frozenset[str] = frozenset()
    """The same for the earlier turns of its conversation."""
    committed: bool = False
    workspace: str | None = None
    promises: frozenset[str] = frozenset()
    """The paths of its file checks."""
    is_active: bool = False

    def covers(self, at: Instant | None) -> bool:
        """Return whether it may have made a change at that time, or with None, at any."""
        return any(at is None or since <= at <= until for since, until in self.spans)

    def without_slack(self) -> "Party":
        """Return it with no span beyond its own start and end, so that runs which follow each other do not overlap."""
        spans = ((max(since, self.began_at), min(until, self.ended_at)) for since, until in self.spans)
        return replace(self, spans=tuple(spans))

    def worked_after(self, at: Instant) -> bool:
        return any(until >= at for _, until in self.spans)


def names_of(path: Path | str, fingerprints: Fingerprinter) -> frozenset[str]:
    """Return the hashes under which a log may list a path: as given, and with links resolved."""
    return frozenset(map(fingerprints.of_name, {os.path.normpath(path), os.path.realpath(path)}))


def workspace_name(folder: Path | str | None, fingerprints: Fingerprinter) -> str | None:
    return fingerprints.of_name(os.path.realpath(top_of(Path(folder)))) if folder else None


def promised_paths(checks: Iterable[tuple[Check, Path | None]], fingerprints: Fingerprinter) -> frozenset[str]:
    """Return the hashes of the paths that these checks demand, given the folder of each."""
    paths = [
        os.path.join(folder or "", os.path.expanduser(check.path))
        for check, folder in checks
        if isinstance(check, FileCheck | JunitCheck) and check.changed
    ]
    return frozenset(name for path in paths if os.path.isabs(path) for name in names_of(path, fingerprints))


def is_active(run: RunState) -> bool:
    summary = run.summary
    return not (summary.ending or summary.closed) and (run.verdict.reason in AT_WORK or run.verdict.state == "waiting")


def party_of(
    run: RunState, judge: Judge, now: Instant, *, workspace: str | None = None, promises: frozenset[str] = frozenset()
) -> Party:
    """Describe a run from its evidence. What it left open lasts until its end, or while it is active, on."""
    summary, work, active = run.summary, run.work, is_active(run)
    end = summary.claim or summary.ending or summary.last_sign_of_life
    until = inf if active else end.observed_at if end else summary.began_at
    has_log = work is not None and not summary.is_wrapped
    if has_log:
        spans = [span for member in family(run) for span in _writing_spans(member, until)]
        # Its latest call may not have been read yet.
        spans += [(now - SLACK_S, inf)] if active else []
    else:
        spans = [(summary.began_at, until)]
    turns = (each for each in judge.runs.values() if each.operation == run.operation and not each.parent)
    earlier = [each.work for each in turns if each.summary.began_at < summary.began_at]
    return Party(
        id=run.id,
        began_at=summary.began_at,
        ended_at=until,
        spans=tuple(spans),
        test_spans=tuple(span for member in family(run) for span in _test_spans(member)),
        has_log=has_log,
        files=frozenset(work.files if work else ()),
        edited_at={file: at for at, files in sorted(_edits(run)) for file in files},
        earlier_files=frozenset(file for each in earlier if each for file in each.files),
        committed=bool(work and work.did("commit", "passed")),
        workspace=workspace,
        promises=promises,
        is_active=active,
    )


def family(run: RunState) -> Iterator[RunState]:
    """Yield a run and its subagents."""
    yield run
    for child in run.children:
        yield from family(child)


def _edits(run: RunState) -> Iterator[tuple[Instant, tuple[str, ...]]]:
    for event in (entry.event for member in family(run) for entry in member.entries):
        if isinstance(event, ev.Acted) and event.action in ("edit", "edit_docs"):
            yield event.observed_at, event.subjects


def _calls(run: RunState, until: Instant) -> Iterator[tuple[str, Span]]:
    """Yield the tool and the times of each call. One that is open lasts until the given time."""
    starts: dict[str, ev.ToolStarted | ev.ToolFinished] = {}
    ends: dict[str, Instant] = {}
    for event in (entry.event for entry in run.entries):
        if isinstance(event, ev.ToolStarted | ev.ToolFinished):
            starts.setdefault(event.call, event)
        if isinstance(event, ev.ToolFinished):
            ends[event.call] = event.observed_at
    for call, start in starts.items():
        yield start.tool or "", (start.observed_at - (start.elapsed_s or 0), ends.get(call, until))


def _writing_spans(run: RunState, until: Instant) -> Iterator[Span]:
    for event in (entry.event for entry in run.entries):
        if isinstance(event, ev.WaitStarted) and not event.needs_person:
            # Background work goes on between calls.
            yield event.observed_at - SLACK_S, until + SLACK_S
    for tool, (since, end) in _calls(run, until):
        if not _ONLY_READS.fullmatch(tool):
            yield since - SLACK_S, end + SLACK_S


def _test_spans(run: RunState) -> list[Span]:
    """An action is observed with the result of its call."""
    actions = [entry.event for entry in run.entries if isinstance(entry.event, ev.Acted)]
    ends = {each.observed_at for each in actions if each.action == "test"}
    ends -= {each.observed_at for each in actions if each.action in ("edit", "edit_docs")}
    return [span for _, span in _calls(run, inf) if span[1] in ends] if ends else []
