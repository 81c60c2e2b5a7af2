"""One agent of a conversation: the lead, a subagent or a teammate. It writes the events of its current run."""

from typing import Any

from msgspec import Struct

from headway.client.git_project import git_project
from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import RunWriter
from headway.runtimes.claude_code import RUNTIME, calls
from headway.runtimes.claude_code.rows import Block, Message, Row

SOURCE = "claude-code/transcript"
OBSERVER = "claude-code/process"
VERSION = "claude-code/1"
LEAD = "claude"

TRAILING_TEXT_IS_A_CLAIM_AFTER_S = 60.0
HEARTBEATS_APART_S = 10.0

_DETACHED = "HEAD"


class Meta(Struct, rename="camel"):
    """A subagent's `.meta.json`."""

    agent_type: Any = None
    name: Any = None
    team_name: Any = None
    tool_use_id: Any = None
    request_shape: Any = None


class OpenCall(Struct):
    started: ev.ToolStarted
    tool: str
    arguments: dict[str, Any]
    child: "Lane | None" = None


class Lane:
    def __init__(self, batch: BatchBuilder, operation: str, *, id: str | None = None, meta: Meta | None = None) -> None:
        self.id = id
        """None for the lead."""
        self.meta = meta or Meta()
        self.name = label(self.meta.name)
        self.is_teammate = bool(self.meta.team_name)
        self.writer: RunWriter | None = None
        self.in_turn = False
        self.closed = False
        self.calls: dict[str, OpenCall] = {}
        self.awaited: dict[str, None] = {}
        """The background agents that it started or wrote to in this run, and has not heard from since."""
        self.shells: dict[str, None] = {}
        self.waits: dict[str, str] = {}
        """What it has been waiting on since its turn ended: the id of each wait's start, and its name."""
        self.owes_claim = False
        """It stopped only to wait for other agents. If it is never woken, that stop was its last word."""
        self.trailing_text: tuple[str, ev.Instant] | None = None
        self.command: tuple[Row, ev.Instant] | None = None
        """A slash command, which becomes a run if the model answers it."""
        self.copying = False
        self.brief: int | None = None
        """A hash of the prompt that started a subagent, until the call that made it is found."""
        self.reply: str | None = None
        self.observed_at: ev.Instant = 0.0
        self._request: str | None = None
        self._request_id: str | None = None
        self._counted = (0, 0, 0, 0)
        self._batch, self._operation = batch, operation

    @property
    def last(self) -> ev.Event | None:
        return self.writer.last if self.writer else None

    @property
    def last_at(self) -> ev.Instant:
        return self.last.observed_at if self.last else 0.0

    @property
    def is_open(self) -> bool:
        """Its run is at work, or stopped to wait for other agents."""
        return bool(self.writer) and not self.closed and (self.in_turn or self.owes_claim)

    def write(self, kind: type[ev.Event], id: str, at: ev.Instant, **fields: Any) -> None:
        if self.writer:
            self.writer.write(kind, id, at, **fields)

    def observe(self, kind: type[ev.Heartbeat | ev.ContactFailed], id: str, at: ev.Instant) -> None:
        """Record a look at its process. That is no step of the run, so nothing depends on it."""
        if self.writer:
            self.observed_at = at
            event = kind(id=id, run=self.writer.run, operation=self._operation, source=OBSERVER, observed_at=at)
            self._batch.events.append(event)

    def start(
        self, run: str, row: Row, at: ev.Instant, *, parent: str | None = None, after: ev.Event | None = None
    ) -> None:
        self.writer = RunWriter(self._batch, source=SOURCE, operation=self._operation, run=run)
        self.in_turn, self.closed, self.copying, self.command = True, False, False, None
        place = git_project(row.cwd)
        self.write(
            ev.Started,
            f"{row.uuid}:start",
            at,
            after=after,
            agent=(self.name or label(self.meta.agent_type) or "subagent") if self.id else LEAD,
            parent=parent,
            unattended=row.entrypoint == "sdk-cli" and not self.id,
            runtime=RUNTIME,
            project=place.project,
            worktree=place.worktree,
            branch=None if row.git_branch == _DETACHED else label(row.git_branch),
            versions={"adapter": VERSION, "runtime": label(row.version) or "unknown"},
        )
        if row.cwd:
            self._batch.folders[self._operation, run] = row.cwd

    def wake(self, id: str, at: ev.Instant, *, after: ev.Event | None = None, prompt: str | None = None) -> None:
        if self.in_turn or not self.writer:
            return
        self.write(ev.Resumed, f"{id}:wake", at, after=after, alias=None if prompt == self.writer.run else prompt)
        self.in_turn, self.closed, self.owes_claim = True, False, False
        self._end_waits(id, at)

    def stop(self, id: str, at: ev.Instant, blockers: dict[str, str]) -> None:
        """End the turn. `blockers` are the agents that it waits on, each with the reason."""
        for blocker, reason in blockers.items():
            self._wait(id, at, blocker, blocker=blocker, blocker_type="agent", reason=reason)
        for shell in self.shells:
            blocker = f"background command {shell[:64]}"
            self._wait(id, at, shell, blocker=blocker, blocker_type="external", lapses=True)
        if not blockers:
            self.write(ev.ClaimedDone, f"{id}:claim", at)
        self.in_turn, self.owes_claim, self.trailing_text = False, bool(blockers), None

    def end(self, kind: type[ev.Failed | ev.Cancelled], id: str, at: ev.Instant, reason: str | None) -> None:
        if self.is_open:
            self.write(kind, f"{id}:end", at, reason=reason)
            self.in_turn, self.owes_claim, self.trailing_text = False, False, None
            self._end_waits(id, at)

    def close(self, id: str, at: ev.Instant, reason: str) -> None:
        if not self.writer or (self.closed and reason != ev.NEXT_PROMPT):
            return
        # A teammate that stopped because it was blocked never said that it was done.
        if self.owes_claim and not self.is_teammate:
            self.write(ev.ClaimedDone, f"{id}:last-word:{self.id or ''}", at)
        self.write(ev.Closed, f"{id}:close:{self.id or ''}", at, reason=reason)
        self.in_turn, self.closed, self.owes_claim, self.trailing_text = False, True, False, None
        self.calls, self.awaited, self.shells, self.waits = {}, {}, {}, {}

    def _wait(self, id: str, at: ev.Instant, task: str, **fields: Any) -> None:
        # Named as the hook names it, so that the two channels' reports are one wait.
        start, wait = f"{id}:wait{len(self.waits)}", f"background:{task[:200]}"
        self.waits[start] = wait
        self.write(ev.WaitStarted, start, at, wait=wait, **fields)

    def _end_waits(self, id: str, at: ev.Instant) -> None:
        for start, wait in self.waits.items():
            self.write(ev.WaitEnded, f"{start}:over", at, wait=wait)
        self.waits = {}

    def show_life(self, at: ev.Instant) -> None:
        # While a call is open it may be held by a permission prompt, and a sign of life would make that look stuck.
        if self.in_turn and not self.calls and at >= self.last_at + HEARTBEATS_APART_S:
            self.write(ev.Heartbeat, f"request:{self.id or ''}:{at:.3f}", at)

    def count_usage(self, row: Row, message: Message, at: ev.Instant) -> None:
        """Every block of a reply has a row, and each repeats the reply's usage as it stood then."""
        assert self.writer
        usage, same_reply = message.usage, message.id is not None and message.id == self.reply
        if not same_reply:
            # The request's id is what telemetry knows it by, but not every row has one of its own.
            self._request = row.request_id if row.request_id not in (None, self._request_id) else message.id
        self.reply, self._request_id = message.id, row.request_id
        if usage is None:
            return
        counts = (
            usage.input_tokens or 0,
            usage.output_tokens or 0,
            usage.cache_read_input_tokens or 0,
            usage.cache_creation_input_tokens or 0,
        )
        if same_reply and counts == self._counted:
            return
        self._counted = counts
        for_an_hour = (usage.cache_creation and usage.cache_creation.ephemeral_1h_input_tokens) or 0
        self.writer.write(
            ev.Usage,
            f"{row.uuid}:usage",
            at,
            request=self._request,
            model=label(message.model),
            input_tokens=counts[0],
            output_tokens=counts[1],
            cache_read_tokens=counts[2],
            cache_write_tokens=counts[3],
            cost_usd=self._batch.environment.prices.cost(
                message.model, at, *counts, of_which_written_for_an_hour=for_an_hour
            ),
        )

    def open_call(self, call: str, block: Block, at: ev.Instant) -> OpenCall:
        assert self.writer
        tool, arguments = label(block.name) or "tool", calls.arguments_of(block.input)
        started = self.writer.write(
            ev.ToolStarted,
            f"{call}:call",
            at,
            call=call,
            tool=tool,
            timeout_s=calls.timeout_s(tool, arguments),
            input=self._batch.environment.fingerprints.of_input(calls.essence(tool, block.input)),
        )
        if question := calls.QUESTION_TOOLS.get(tool):
            self.ask_person(f"{call}:question", at, question, call)
        self.calls[call] = OpenCall(started, tool, arguments)
        return self.calls[call]

    def ask_person(self, wait: str, at: ev.Instant, reason: str, call: str | None) -> None:
        self.write(ev.WaitStarted, wait, at, wait=wait, call=call, blocker="you", blocker_type="human", reason=reason)

    def finish_call(self, call: OpenCall, result: calls.Result, at: ev.Instant, after: ev.Event | None) -> None:
        assert self.writer
        self.writer.write(
            ev.ToolFinished,
            f"{call.started.call}:result",
            at,
            after=after,
            call=call.started.call,
            tool=call.tool,
            ok=result.ok,
            output=self._batch.environment.fingerprints.of_output(result.text),
            failing_tests=result.failing_tests,
            polling=result.polling,
        )
