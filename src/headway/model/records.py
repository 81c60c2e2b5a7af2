"""The records that Headway returns. They are the same in Python, in `--json` and over HTTP."""

from datetime import datetime
from typing import Literal, get_args

from msgspec import Struct

from headway.model.events import BlockerType, CheckResult, RunKey
from headway.model.verdicts import Confidence, Finding, Reason, State

Diagnosis = Literal[
    "needs_human", "external_wait", "stale_cycle", "uncertain_cycle", "broken_wait", "normal_wait", "no_wait"
]
TestsState = Literal["not_run", "stale", "failed", "passed", "unclear"]
FollowUp = Literal["question", "tests_failed", "tests_stale", "untested"]
"""What a finished run leaves for a person, the most pressing first."""
FOLLOW_UPS: tuple[FollowUp, ...] = get_args(FollowUp)


class Signal(Struct, frozen=True):
    status: str
    detail: str
    at: datetime | None = None
    age_s: float | None = None


class Signals(Struct, frozen=True):
    reachability: Signal
    progress: Signal
    waits: Signal
    outcome: Signal
    cost: Signal


class Change(Struct, frozen=True):
    at: datetime
    state: State
    reason: Reason
    steps: int


class Versions(Struct, frozen=True):
    adapter: str
    progress: str
    checks: dict[str, str | None]
    rules: str


class CheckRecord(Struct, frozen=True):
    check: str
    result: CheckResult | None
    counts: bool
    source: str | None = None
    at: datetime | None = None
    rubric: str | None = None
    uncertainty: float | str | None = None
    cause: str | None = None
    detail: str | None = None
    names: list[str] = []
    """The failing tests or the files concerned. Like a title, they are added only for a reader on the run's host."""


class Tokens(Struct, frozen=True):
    input: int
    output: int
    cache_read: int
    cache_write: int


class Terminal(Struct, frozen=True):
    """Where a conversation runs, and how to resume it. `alive` is None if its process could not be checked."""

    name: str | None = None
    pid: int | None = None
    alive: bool | None = None
    resume: str | None = None


class AddressedTerminal(Terminal, frozen=True):
    """A terminal as a log reader states it. The address is stored with it, but is in no reply, report or upload."""

    address: str | None = None
    """What the runtime calls the conversation when it is given a message to deliver."""


class Process(Struct, frozen=True):
    """A process, as identified in a runtime's files."""

    pid: int
    start: str | None = None
    """The operating system's record of when it started."""
    seen_at: float | None = None
    """A time at which it was running."""
    namespace: str | None = None


class Receipt(Struct, frozen=True, kw_only=True):
    """What a run and its subagents are known to have done, from their own logs."""

    edited: bool
    """It changed a file other than documentation or notes."""
    files_changed: int
    tests: TestsState
    committed: bool
    pushed: bool
    asks: bool
    """It stopped because it needs an answer."""
    partial: bool
    """A subagent's log is absent, or a call could not be read, so it may have done more."""


class Dismissal(Struct, frozen=True):
    id: int | None
    """Runs that were dismissed together share it. A sender's own `dismissed` event has none."""
    by: str | None
    at: datetime


class RunRecord(Struct, frozen=True, kw_only=True):
    run: str
    operation: str
    agent: str
    state: State
    reason: Reason
    since: datetime
    """When its present condition began: a change of reason, or a brief other verdict, does not restart it."""
    attention: bool
    your_turn: bool
    """It is the finished last run of a conversation that is still open."""
    confidence: Confidence
    why: str
    response: str | None
    leaning: State | None
    root_cause: str | None
    findings: list[Finding]
    missing: list[str]
    evidence: list[str]
    signals: Signals
    checks: list[CheckRecord]
    history: list[Change]
    versions: Versions
    started_at: datetime
    last_evidence_at: datetime
    closed: bool
    steps: int
    window_s: float
    tokens: Tokens
    cost_usd: float | None
    cost_since_progress_usd: float | None
    cost_per_progress_usd: float | None
    parent: str | None
    unattended: bool
    runtime: str | None
    project: str | None
    worktree: str | None
    branch: str | None
    job: str | None
    task: str | None
    owner: str | None
    host: str | None
    trace_id: str | None
    terminal: Terminal | None
    receipt: Receipt | None = None
    follow_up: FollowUp | None = None
    command: str | None = None
    """The name of a wrapped command, if the run is named after its task instead."""
    title: str | None = None
    """It is content, so it is never stored, and is added only for a reader on the run's own host."""
    unpriced_requests: int = 0
    """The costs leave these out, so with any they are lower bounds."""
    group: str | None = None
    """Runs that need attention and have the same group are listed as one."""
    dismissal: Dismissal | None = None

    @property
    def key(self) -> RunKey:
        return self.operation, self.run


class EdgeRecord(Struct, frozen=True):
    operation_id: str
    waiter: str
    blocker: str
    blocker_type: BlockerType
    since: datetime
    last_progress_at: datetime | None
    reason: str | None
    authority: str | None
    blocker_operation: str | None
    owner: str | None
    due_at: datetime | None
    wait: str | None = None


class OperationRecord(Struct, frozen=True):
    operation: str
    diagnosis: Diagnosis
    diagnoses: list[Diagnosis]
    edges: list[EdgeRecord]
    cycles: list[list[str]]


class Problem(Struct, frozen=True):
    """Input that could not be read."""

    file: str
    line: int | None
    cause: str

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}" if self.line is None else f"{self.file}:{self.line}: {self.cause}"


class Report(Struct, frozen=True):
    now: datetime
    runs: list[RunRecord]
    operations: list[OperationRecord]
    problems: list[Problem] = []
    skipped: dict[str, int] = {}
    """Records of unknown types in a runtime's log, counted by type."""
    not_yet_seen: int = 0
    """Events that were observed after `now`."""


def began(run: RunRecord) -> datetime:
    """Return when the run's verdict began. For a snapshot, that is when its waits began, before it was first seen."""
    waits_since = run.signals.waits.at
    return waits_since if waits_since and waits_since < run.started_at else run.since


class Checked(Struct, frozen=True):
    check: str
    result: CheckResult
    detail: str


class Verification(Struct, frozen=True):
    """The server's reply when it is asked to check a run again."""

    run: RunRecord
    checked: list[Checked]


class Dismissals(Struct, frozen=True):
    """The server's reply when it is asked to dismiss runs, or to undo that."""

    id: int | None
    count: int
    runs: list[RunRecord]
    """The first of them."""
