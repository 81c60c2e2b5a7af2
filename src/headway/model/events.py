"""The events that every source turns its input into. Together they are the evidence for a verdict.

A *run* is one attempt by one agent at one task, and an *operation* is a set of runs that work together. Events hold
identifiers, fingerprints, counts and times, never content. The bounds in the annotations are enforced where a sender's
data is converted into these classes.
"""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_NAME = 512
MAX_LIST = 1000
DEFAULT_WINDOW_S = 300.0
NEXT_PROMPT = "next_prompt"
LEFT_WORK = "left_work_running"
"""The reason for closing a run whose process exited before its background work had finished."""
RECOVERY_MARK = "[Headway]"
"""The prefix of a recovery's message. A prompt with it resumes the run instead of starting a new one."""
COMMAND = "command"
"""The key in `versions` that holds a wrapped command's name, if the run was given no other."""
WRAPPER = "headway/run"
"""The source of the events that `headway run` writes."""
SDK = "sdk"
"""The source of the events that the Python SDK writes."""
CONTRACT, FOLDER = "contract", "contract_folder"
"""The keys in `Started.versions` that hold the hashes of the run's task and of the task's folder."""
COMPLETES = "contract_completes"
"""The key under which a contract names the one of limits alone to which it adds the task's checks and probes."""

RunKey = tuple[str, str]
"""Identifies a run: (operation, run id). A run id is unique only within its operation."""
Instant = float
"""Seconds since the Unix epoch."""

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
Names = Annotated[tuple[Name, ...], Meta(max_length=MAX_LIST)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Amount = Annotated[float, Meta(ge=0, le=1e10)]
Period = Annotated[float, Meta(gt=0, le=1e10)]
Number = Annotated[float, Meta(ge=-1e308, le=1e308)]
BlockerType = Literal["agent", "human", "external"]
CheckResult = Literal["passed", "failed", "inconclusive"]
Action = Literal["begin", "edit", "edit_docs", "test", "commit", "push", "delegate", "unknown"]
Claim = Literal["tests_pass", "some_tests_pass", "committed", "pushed"]


def _snake_case(class_name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", class_name).lower()


class Event(Struct, frozen=True, kw_only=True, gc=False, tag_field="kind", tag=_snake_case):
    id: Name
    run: Name
    operation: Name
    source: Name
    observed_at: Instant
    """By the collector's clock, the only one that ages are computed from."""
    event_at: Instant | None = None
    """By the source's clock, which is never compared with another source's."""
    boot_id: Name | None = None
    source_seq: Count | None = None
    depends_on: Names = ()
    elapsed_s: Amount | None = None
    clock_error_s: Amount | None = None
    trace_id: Name | None = None

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)


class Started(Event, frozen=True, kw_only=True):
    agent: Name | None = None
    parent: Name | None = None
    window_s: Period | None = None
    window_steps: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    heartbeat_s: Period | None = None
    checks: Names = ()
    metrics: Names = ()
    infer_progress: bool = False
    """Count inferred progress as well as the declared kind."""
    spend_without_progress_usd: Period | None = None
    spend_without_progress_tokens: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    unattended: bool = False
    owner: Name | None = None
    runtime: Name | None = None
    project: Name | None = None
    worktree: Name | None = None
    branch: Name | None = None
    job: Name | None = None
    task: Name | None = None
    versions: Annotated[dict[Name, Name], Meta(max_length=32)] | None = None
    host: Name | None = None
    """Set by the collector that forwarded it. That host applies the run's contract, because the files are there."""


class ContractBound(Started, frozen=True, kw_only=True):
    """The operator's contract for a run. It overrides the run's own settings, and adds to its checks and metrics."""


class Joined(Event, frozen=True, kw_only=True):
    """Declares an alias that was learned late. It renames other events, and says nothing about its own run."""

    alias: Name | None = None
    """Events under this run id, in the same operation, belong to this event's run."""
    alias_operation: Name | None = None
    """Events under this operation belong to this event's operation."""


class Heartbeat(Event, frozen=True, kw_only=True):
    """The run is alive."""

    busy: bool = False
    """Its processes have computed or written since the last heartbeat. That is activity, not progress."""
    longest_s: Period | None = None
    """How long the longest of its job's recent successful runs took."""


class ContactFailed(Event, frozen=True, kw_only=True):
    """An observer found the process gone or the host dead."""


class ToolStarted(Event, frozen=True, kw_only=True):
    call: Name
    tool: Name | None = None
    timeout_s: Period | None = None
    input: bytes | None = None


class ToolFinished(Event, frozen=True, kw_only=True):
    call: Name
    tool: Name | None = None
    ok: bool | None = None
    input: bytes | None = None
    output: bytes | None = None
    failing_tests: Count | None = None
    polling: bool = False
    """The call only polled something that is known to be running."""
    reply: Name | None = None
    """The model reply that sent the call. The calls of one reply are one attempt."""
    reads: bool = False
    """The call only read files, so its output is their content, whatever that says about errors."""


class Replied(Event, frozen=True, kw_only=True):
    """The model replied without calling a tool."""

    input: bytes | None = None
    """What it answered. The same reply to something new is no repeat."""
    output: bytes | None = None


class Compacted(Event, frozen=True, kw_only=True):
    """The agent's context was summarised."""


class Usage(Event, frozen=True, kw_only=True):
    """One model request. The four token counts do not overlap."""

    request: Name | None = None
    model: Name | None = None
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    cost_usd: Amount | None = None


class Progress(Event, frozen=True, kw_only=True):
    metric: Name
    artifact_hash: Name | None = None
    value: Number | None = None
    better: Literal["higher", "lower"] = "higher"

    def __post_init__(self) -> None:
        if self.artifact_hash is None and self.value is None:
            raise ValueError("progress needs an `artifact_hash` or a `value`")


class WaitStarted(Event, frozen=True, kw_only=True):
    wait: Name
    blocker: Name
    blocker_type: BlockerType
    blocker_operation: Name | None = None
    reason: Name | None = None
    owner: Name | None = None
    due_in_s: Amount | None = None
    authority: Name | None = None
    parked: bool = False
    """The process may exit during the wait."""
    lapses: bool = False
    """The blocker may never finish, like a development server, so the wait ends by itself after one window."""
    call: Name | None = None
    """The tool call that the wait blocks. The wait ends when that call finishes."""
    group: Name | None = None
    quorum: Annotated[int, Meta(ge=1, le=2**53)] | None = None

    @property
    def needs_person(self) -> bool:
        return self.blocker_type == "human" or self.authority is not None


class ListedWait(WaitStarted, frozen=True, kw_only=True):
    """A wait from a snapshot of a wait graph. It states its own times, and its blocker is assumed to exist."""

    since: Instant
    last_progress_at: Instant | None = None


class WaitEnded(Event, frozen=True, kw_only=True):
    wait: Name


class ClaimedDone(Event, frozen=True, kw_only=True):
    reason: Name | None = None


class Failed(Event, frozen=True, kw_only=True):
    reason: Name | None = None


class Cancelled(Event, frozen=True, kw_only=True):
    reason: Name | None = None


class Closed(Event, frozen=True, kw_only=True):
    """The runtime is finished with the run. The reason `next_prompt` means that the user has moved on."""

    reason: Name | None = None


class Resumed(Event, frozen=True, kw_only=True):
    """A program woke the run after it had stopped, which withdraws its claim or ending."""

    alias: Name | None = None
    """The id that the runtime gave to the wake-up. Events under that id belong to this run."""


class Acted(Event, frozen=True, kw_only=True):
    """Something that a run did, for its receipt. `begin` only says that this source reports such actions."""

    action: Action
    result: CheckResult = "passed"
    number: Count = 0
    """Orders the actions that have the same `event_at`."""
    subjects: Names = ()
    """Keyed hashes: of the files of an edit, or of a test's runner and then its selection, if it made one."""


class ClosingMessage(Event, frozen=True, kw_only=True):
    """What the run's last words asked and claimed."""

    asks: bool = False
    claims: Annotated[tuple[Claim, ...], Meta(max_length=8)] = ()
    has_history: bool = True
    """Earlier turns came before the run, so a claim may be about their work."""
    number: Count = 0


class Moved(Event, frozen=True, kw_only=True):
    """The run's workspace or branch changed. These labels replace those of its start."""

    project: Name | None = None
    worktree: Name | None = None
    branch: Name | None = None
    number: Count = 0


class ClaimRefuted(Event, frozen=True, kw_only=True):
    """The repository lacks the commit or push that the closing message claimed. It depends on the `claimed_done`."""

    claim: Literal["committed", "pushed"]


class OutcomeChecked(Event, frozen=True, kw_only=True):
    check: Name
    result: CheckResult
    version: Name | None = None
    rubric: Name | None = None
    uncertainty: Amount | Name | None = None
    cause: Name | None = None
    """Why it did not pass, as a code such as `missing` or `tests_failing`."""
    detail: Name | None = None
    """The same in words and numbers, with no content."""
    tests_removed: Count = 0


class CheckIgnored(Event, frozen=True, kw_only=True):
    """Replaces a check from a sender that is not a verifier, so that the sender's sequence has no gap."""

    check: Name


class SlotMissed(Event, frozen=True, kw_only=True):
    """A schedule's slot and its grace passed with no run."""


class Dismissed(Event, frozen=True, kw_only=True):
    """A person has seen the verdict. It does not cover what they cannot have seen, such as evidence that came late."""

    by: Name | None = None
    dismissal: Count = 0
    """The number of the action, which may have dismissed other runs too."""
    seen_reason: Name | None = None
    quiet_s: Amount = 0.0
    """The age of the latest evidence behind the verdict that was seen."""
    undo: bool = False
    """It takes back the run's dismissal instead."""


class MonitorBlind(Event, frozen=True, kw_only=True):
    """Headway was down for the `elapsed_s` before this event. It applies to every run, and belongs to none.

    One that the server stores in an operation's log is that operation's alone: its evidence arrived this late.
    """


def is_hook(source: str) -> bool:
    """Return whether the source is a runtime's hooks, which report sooner than its log, and know less."""
    return source.endswith("/hook")


def has_contract(event: Event) -> bool:
    """Return whether the event records a contract. Both keys are needed: a sender may use `contract` itself."""
    return isinstance(event, Started) and {CONTRACT, FOLDER} <= (event.versions or {}).keys()


_CLASSES: list[type[Event]] = [*Event.__subclasses__(), ContractBound, ListedWait]
KINDS = {_snake_case(kind.__name__): kind for kind in _CLASSES}
