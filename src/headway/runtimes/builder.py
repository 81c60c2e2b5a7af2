"""Build the events of one run from its log.

An event is a *step* or a *note*. Steps are the log's own records, and each depends on the one before. A note is
learned elsewhere, such as from a process or another log. Nothing depends on a note, so when it is learned changes
no step.

An event without an explicit id gets a hash of the fields that were passed, even as None. A log is read again after a
restart, when a price or a name may have changed: the event then gets a new id instead of contradicting the stored
one, and the judge merges the two by call, wait and request. Ids are stored data, so passing one more field to an
existing runtime's event is a change of format: the fields in `_NOT_IN_ID` are left out, and a reader that has learned
to give a field a better value passes the plain one as `id_fields`.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Required, TypedDict, Unpack

import msgspec
from msgspec import UNSET, Struct, UnsetType
from xxhash import xxh3_64_hexdigest

from headway.client.git_project import git_project
from headway.detection.test_output import count_failing_tests
from headway.model import events as ev
from headway.model.parsing import label
from headway.model.records import AddressedTerminal
from headway.runtimes.api import BatchBuilder
from headway.runtimes.receipts import ReceiptBuilder
from headway.runtimes.titles import opening_words
from headway.runtimes.workspace import Workspace

HEARTBEATS_APART_S = 10.0
_NOT_IN_ID = ("reply", "reads")

Ending = type[ev.ClaimedDone | ev.Failed | ev.Cancelled | ev.Closed]

_encode = msgspec.msgpack.Encoder(order="sorted").encode
# Thousands of events name one tool or model. Unlike `sys.intern`, this does not keep every name for ever.
_one_copy: Callable[[str], str] = lru_cache(maxsize=1024)(lambda name: name)


@lru_cache(maxsize=64)
def _versions(runtime: str, version: str | None) -> dict[str, str]:
    """Return a start's `versions`, which many starts share."""
    return {"adapter": f"{runtime}/1"} | ({"runtime": version} if version else {})


class Options(TypedDict, total=False):
    """What every method of `RunBuilder` accepts."""

    at: ev.Instant  # The builder's `now` by default.
    id: str
    after: ev.Event | None  # A cause in another run, or the step that a note follows.
    note: bool | str  # Makes it a note. Equal notes are added once, unless this text differs.
    source: str
    id_fields: Mapping[str, object]  # Values that stand in for the event's own in its id.


class StartFields(Options, total=False):
    agent: str | None
    parent: str | None
    job: str | None
    branch: str | None
    unattended: bool


class WaitFields(Options, total=False):
    blocker: Required[str]
    blocker_type: Required[ev.BlockerType]
    blocker_operation: str
    wait: str
    call: str | None
    reason: str
    due_in_s: float | None
    authority: str
    parked: bool
    lapses: bool
    group: str
    quorum: int


class EndFields(Options, total=False):
    reason: str | None


class AliasFields(Options, total=False):
    alias: str | None
    alias_operation: str


class Call(Struct, eq=False):
    """A tool call that has no result yet."""

    id: str
    tool: str
    arguments: dict[str, Any]
    started: ev.Event
    text: str = ""
    """The input, if it is text and not an object."""
    child: str | None = None
    """The run that the call started."""
    reply: str | None = None


class RunBuilder:
    """Adds one run's events to a batch. It reduces content to fingerprints, and prices model requests."""

    def __init__(self, batch: BatchBuilder, *, source: str, operation: str, run: str) -> None:
        """`source` is the runtime's name, a slash, and the kind of log."""
        self.operation, self.id = operation, run
        self.now: ev.Instant = 0.0
        self.began_at: ev.Instant = 0.0
        self.last: ev.Event | None = None
        """The latest step."""
        self.last_at: ev.Instant = 0.0
        self.in_turn = self.is_closed = False
        self.calls: dict[str, Call] = {}
        """The open calls, by the log's id for each."""
        self.waits: list[tuple[str, Options]] = []
        """The waits that `end_waits` will end, each with the options of that event."""
        self._batch, self._environment, self._source = batch, batch.environment, source
        self.receipt = ReceiptBuilder(batch, (operation, run), self._add_receipt_note)
        self._call_counts: dict[str, int] = {}
        self._notes: set[str] = set()
        self._noted_claim: ev.Event | None = None

    def start(
        self, *, folder: str | UnsetType | None = UNSET, version: object = UNSET, **fields: Unpack[StartFields]
    ) -> None:
        """Start the run. `folder` is where it works, and `version` is the runtime's."""
        runtime = _one_copy(self._source.partition("/")[0])
        versions = _versions(runtime, None if version is UNSET else label(version) or "unknown")
        project = {} if folder is UNSET else git_project(folder)._asdict()
        self.began_at = self._add(
            ev.Started, {**fields, **project, "runtime": runtime, "versions": versions}
        ).observed_at
        self.in_turn = True
        self.receipt.workspace = Workspace(folder or None, fields.get("branch"))
        if folder:
            self._batch.folders[self.operation, self.id] = folder

    def set_title(self, *, title: object) -> None:
        """Title the run with the opening words of a text, such as its prompt. This adds no event."""
        if words := opening_words(title):
            self._batch.titles[self.operation, self.id] = words

    def set_address(self, *, address: str) -> None:
        """State the address at which the runtime delivers messages to this operation's top-level runs."""
        self._batch.terminals[self.operation] = msgspec.convert({"address": address}, AddressedTerminal)

    def amend(self, **fields: Unpack[StartFields]) -> None:
        """Note what was learned about the run after its start, such as its parent."""
        self._add(ev.Started, {"note": True, **fields})

    def join(self, **fields: Unpack[AliasFields]) -> None:
        """Note another name of this run or of its operation."""
        self._add(ev.Joined, {"note": True, **fields})

    def continue_from(self, earlier: "RunBuilder") -> None:
        """Make this run a further turn of one that had stopped. Its steps keep their own name, and so their ids."""
        earlier.resume(at=self.began_at, note=True, after=earlier.last, alias=self.id)
        self.receipt, earlier.receipt = earlier.receipt, self.receipt
        self.receipt.add_note = self._add_receipt_note

    def tool_started(
        self,
        *,
        call: str,
        tool: str,
        input: object = None,
        compare_as: object = UNSET,
        timeout_s: float | None = None,
        reply: str | None = None,
        **options: Unpack[Options],
    ) -> Call:
        """Open a call. `compare_as` is the part of the input that tells a repeat, if not all of it does."""
        name, tool = call, _one_copy(tool)
        self.receipt.on_call()
        if "id" not in options:
            # Some model servers number the calls of each reply from zero.
            count = self._call_counts[call] = self._call_counts.get(call, 0) + 1
            name = call if count == 1 else f"{call[:480]}#{count}"
        fingerprint = self._environment.fingerprints.of_input(input if compare_as is UNSET else compare_as)
        fields = {**options, "call": name, "tool": tool, "timeout_s": timeout_s, "input": fingerprint}
        arguments = input if isinstance(input, dict) else {}
        text = input if isinstance(input, str) else ""
        opened = self.calls[call] = Call(name, tool, arguments, self._add(ev.ToolStarted, fields), text, reply=reply)
        return opened

    def tool_finished(
        self,
        *,
        call: str,
        ok: bool | None = None,
        output: object = None,
        failing_tests: int | UnsetType | None = UNSET,
        polling: bool = False,
        reads: bool = False,
        **options: Unpack[Options],
    ) -> None:
        """Finish a call. Failing tests are counted in the output unless their number is given."""
        opened = self.calls.pop(call, None)
        fields = {
            **options,
            "call": opened.id if opened else call,
            "tool": opened and opened.tool,
            "ok": ok,
            "output": self._environment.fingerprints.of_output(output),
            "failing_tests": count_failing_tests(output) if failing_tests is UNSET else failing_tests,
            "polling": polling,
            "reply": opened and opened.reply,
            "reads": reads,
        }
        self._add(ev.ToolFinished, fields)

    def replied(self, *, text: str, answers: object = None, **options: Unpack[Options]) -> None:
        """Note a reply that called no tool. `answers` is the message that it answered, or any name for that."""
        fingerprints, at = self._environment.fingerprints, options.get("at", self.now)
        content = {"input": fingerprints.of_input(answers), "output": fingerprints.of_output(text)}
        self._add(ev.Replied, {**options, **content, "note": True, "after": self.last, "event_at": at})

    def abandon_calls(self, **options: Unpack[Options]) -> None:
        """Finish the open calls as failed: they will never get a result."""
        for call in self.calls.values():
            self._add(ev.ToolFinished, {**options, "call": call.id, "tool": call.tool, "ok": False})
        self.calls = {}

    def usage(
        self,
        *,
        request: str | None,
        model: str | None = None,
        input_tokens: int = 0,
        output_tokens: int = 0,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        cached_for_an_hour: int = 0,
        cost_usd: float | None = None,
        provider: str | None = None,
        fast: bool = False,
        **options: Unpack[Options],
    ) -> None:
        """Count one model request, and price it unless the cost is given. The four counts do not overlap."""
        if cost_usd is None:
            counts = input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
            at, prices = options.get("at", self.now), self._environment.prices
            cost_usd = prices.cost(model, at, *counts, cached_for_an_hour, provider=provider, fast=fast)
        fields = {
            **options,
            "request": request,
            "model": model and _one_copy(model),
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "cache_read_tokens": cache_read_tokens,
            "cache_write_tokens": cache_write_tokens,
            "cost_usd": cost_usd,
        }
        self._add(ev.Usage, fields)

    def wait(self, *, ends_on_resume: bool = True, **fields: Unpack[WaitFields]) -> None:
        """Start a wait. One that holds up a `call` ends with that call."""
        name = fields.setdefault("wait", f"wait@{fields.get('at', self.now):.3f}:{len(self.waits)}")
        self._add(ev.WaitStarted, fields)
        if ends_on_resume and not (fields.get("call") or fields.get("note")):
            self.waits.append((name, {"id": f"{fields['id']}:over"} if "id" in fields else {}))

    def end_wait(self, *, wait: str, **options: Unpack[Options]) -> None:
        self._add(ev.WaitEnded, {**options, "wait": wait})

    def end_waits(self, *, at: ev.Instant | None = None) -> None:
        for name, options in self.waits:
            self._add(ev.WaitEnded, {**options, "wait": name, "at": self.now if at is None else at})
        self.waits = []

    def heartbeat(self, **options: Unpack[Options]) -> None:
        """Show that the run is alive. A step is left out if it comes soon after the one before."""
        if options.get("note") or options.get("at", self.now) >= self.last_at + HEARTBEATS_APART_S:
            self._add(ev.Heartbeat, options)

    def skip(self, *, record_type: str) -> None:
        """Count a record of an unknown type. This adds no event."""
        self._batch.skip(self._source.partition("/")[0], str(record_type))

    def mark(self, kind: type[ev.Compacted | ev.ContactFailed | ev.SlotMissed], **options: Unpack[Options]) -> None:
        """Add an event that has no fields of its own."""
        self._add(kind, options)

    def await_event(self, id: str) -> None:
        """Make the run `uncertain` until an event with this id is added."""
        # At the time of the last step, so that it is no new sign of life.
        self._add(ev.Heartbeat, {"note": True, "at": self.last_at, "depends_on": (id,)})

    def resume(self, **fields: Unpack[AliasFields]) -> None:
        """Start another turn of a run that had stopped. Its claim or ending no longer stands, and its waits end."""
        self._add(ev.Resumed, fields)
        if not fields.get("note"):
            self.in_turn, self.is_closed = True, False
            self.end_waits(at=fields.get("at"))

    def claim_done(self, **fields: Unpack[EndFields]) -> None:
        self.end(ev.ClaimedDone, **fields)

    def fail(self, **fields: Unpack[EndFields]) -> None:
        self.end(ev.Failed, **fields)

    def cancel(self, **fields: Unpack[EndFields]) -> None:
        self.end(ev.Cancelled, **fields)

    def close(self, **fields: Unpack[EndFields]) -> None:
        """Say that the runtime is finished with the run."""
        self.end(ev.Closed, **fields)

    def end(self, kind: Ending, **fields: Unpack[EndFields]) -> None:
        event = self._add(kind, fields)
        if kind is ev.ClaimedDone:
            self._noted_claim = event if fields.get("note") else None
            self.receipt.on_claim()
            self._noted_claim = None
        if not fields.get("note"):
            self.in_turn = False
            if kind is ev.Closed:
                self.receipt.on_close()
                self.is_closed, self.calls, self._call_counts, self.waits = True, {}, {}, []

    def _add_receipt_note(self, kind: type[ev.Event], fields: dict[str, object]) -> ev.Instant:
        """Add a note about the latest step or claim, and return its time."""
        cause = self._noted_claim or self.last
        at = cause.observed_at if cause else self.now
        event = self._add(
            kind, {"note": True, "at": at, "event_at": at, "depends_on": (cause.id,) if cause else (), **fields}
        )
        return event.event_at or at

    def _add(self, kind: type[ev.Event], given: Mapping[str, object]) -> ev.Event:
        fields: dict[str, Any] = {**given}
        observed_at = at = fields.pop("at", self.now)
        id, after, note = fields.pop("id", None), fields.pop("after", None), fields.pop("note", False)
        source, id_fields = fields.pop("source", self._source), fields.pop("id_fields", None)
        if not note:
            causes: tuple[str, ...] = ()
            for cause in (self.last, after):
                if cause is not None:
                    causes += (cause.id,)
                    # Judging as of any time must never see an effect without its cause.
                    if cause.observed_at > observed_at:
                        observed_at = cause.observed_at
            fields["event_at"], fields["depends_on"] = at, causes
        elif after:
            observed_at, fields["depends_on"] = max(at, after.observed_at), (after.id,)
        if id is None:
            hashed = fields | id_fields if id_fields else fields
            if kind is ev.ToolFinished:
                hashed = {name: value for name, value in hashed.items() if name not in _NOT_IN_ID}
            content = self.id, note if isinstance(note, str) else "", hashed
            id = f"{kind.__struct_config__.tag}:{xxh3_64_hexdigest(_encode(content))}"
        # Adding to the dictionary at hand is much cheaper than merging it into a new one.
        fields["id"], fields["run"], fields["operation"] = id, self.id, self.operation
        fields["source"], fields["observed_at"] = source, observed_at
        event = kind(**fields)
        if not note:
            self._emit(event)
            self.last, self.last_at = event, observed_at
        elif id not in self._notes:
            self._emit(event)
            self._notes.add(id)
        return event

    def _emit(self, event: ev.Event) -> None:
        self._batch.events.append(event)
