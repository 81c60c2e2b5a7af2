"""One agent of a conversation (the lead, a subagent or a teammate), and the state of its current run."""

from typing import Any

from msgspec import Struct

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import Call, Ending, RunBuilder
from headway.runtimes.claude_code import calls
from headway.runtimes.claude_code.receipts import CallRecorder
from headway.runtimes.claude_code.rows import Block, Message, Row

SOURCE = "claude-code/transcript"
LEAD = "claude"


class SubagentMeta(Struct, rename="camel"):
    """A subagent's `.meta.json`."""

    agent_type: Any = None
    name: Any = None
    description: Any = None
    team_name: Any = None
    tool_use_id: Any = None
    request_shape: Any = None


class Agent:
    def __init__(self, batch: BatchBuilder, operation: str, id: str = "", meta: SubagentMeta | None = None) -> None:
        self.id = id
        """Empty for the lead."""
        self.meta = meta or SubagentMeta()
        self.name = label(self.meta.name)
        self.is_teammate = bool(self.meta.team_name)
        self.run = RunBuilder(batch, source=SOURCE, operation=operation, run="")
        """A placeholder with no id and no events, until the first run starts."""
        self.awaited: dict[str, None] = {}
        """The background agents that it started or wrote to in this run, and has not heard from since."""
        self.shells: dict[str, None] = {}
        """The commands that it left running in the background."""
        self.claim_pending = False
        """It stopped only to wait for other agents. If it is never resumed, that stop was its claim."""
        self.trailing_text: tuple[str, ev.Instant] | None = None
        """The id and time of a reply that may have ended the turn, though it does not say so."""
        self.command: tuple[Row, ev.Instant] | None = None
        """A slash command, which becomes a run if the model answers it."""
        self.in_copied_turn = False
        self.prompt_hash: int | None = None
        """Of the prompt that started a subagent, until the call that made it is found."""
        self.reply_id: str | None = None
        self.recorder = CallRecorder()
        self.place: tuple[str | None, str | None] = (None, None)
        """The folder and branch of its latest row."""
        self.has_history = bool(id)
        """Something came before its next run: a turn, a fork's original, or a parent's work."""
        self.probed_at: ev.Instant = 0.0
        self._request: str | None = None
        self._row_request_id: str | None = None
        self._counts = (0, 0, 0, 0)
        self._batch = batch

    @property
    def is_open(self) -> bool:
        """Whether its run is in a turn, or stopped to wait for other agents."""
        return not self.run.is_closed and (self.run.in_turn or self.claim_pending)

    def start(self, run: str, row: Row, at: ev.Instant, *, parent: str | None = None, after: ev.Event | None) -> None:
        self.run = RunBuilder(self._batch, source=SOURCE, operation=self.run.operation, run=run)
        self.in_copied_turn, self.command = False, None
        self.run.start(
            id=f"{row.uuid}:start",
            at=at,
            after=after,
            agent=(self.name or label(self.meta.agent_type) or "subagent") if self.id else LEAD,
            parent=parent,
            unattended=row.entrypoint == "sdk-cli" and not self.id,
            folder=row.cwd,
            branch=None if row.git_branch == "HEAD" else label(row.git_branch),
            version=row.version,
        )
        self.run.receipt.begin()
        self.run.receipt.has_history, self.has_history = self.has_history, True
        self.place = row.cwd, row.git_branch

    def follow(self, row: Row) -> None:
        """Tell the run of a change of folder or branch."""
        if row.cwd and (row.cwd, row.git_branch) != self.place and self.run.in_turn:
            self.place = row.cwd, row.git_branch
            self.run.receipt.move(folder=row.cwd, branch=None if row.git_branch == "HEAD" else label(row.git_branch))

    def resume(self, id: str, at: ev.Instant, *, after: ev.Event | None = None, prompt: str | None = None) -> None:
        if self.run.id and not self.run.in_turn:
            self.run.resume(id=f"{id}:wake", at=at, after=after, alias=None if prompt == self.run.id else prompt)
            self.claim_pending = False

    def stop(self, id: str, at: ev.Instant, blockers: dict[str, str]) -> None:
        """End the turn. `blockers` are the agents that it waits on, each with the reason."""
        run = self.run
        # The waits are named as the hook names them, so that both reports of one wait are merged.
        for name, reason in blockers.items():
            start, wait = f"{id}:wait{len(run.waits)}", f"background:{name[:200]}"
            run.wait(id=start, at=at, wait=wait, blocker=name, blocker_type="agent", reason=reason)
        for name in self.shells:
            start, wait = f"{id}:wait{len(run.waits)}", f"background:{name[:200]}"
            blocker = f"background command {name[:64]}"
            run.wait(id=start, at=at, wait=wait, blocker=blocker, blocker_type="external", lapses=True)
        if not blockers:
            run.claim_done(id=f"{id}:claim", at=at)
        run.in_turn, self.claim_pending, self.trailing_text = False, bool(blockers), None

    def end(self, kind: Ending, id: str, at: ev.Instant, reason: str | None) -> None:
        if self.is_open:
            self.run.end(kind, id=f"{id}:end", at=at, reason=reason)
            self.run.end_waits(at=at)
            self.claim_pending, self.trailing_text = False, None

    def close(self, id: str, at: ev.Instant, reason: str) -> None:
        if not self.run.id or (self.run.is_closed and reason != ev.NEXT_PROMPT):
            return
        # A teammate that stopped because it was blocked never said that it was done.
        if self.claim_pending and not self.is_teammate:
            self.run.claim_done(id=f"{id}:last-word:{self.id}", at=at)
        self.run.close(id=f"{id}:close:{self.id}", at=at, reason=reason)
        self.claim_pending, self.trailing_text, self.awaited, self.shells = False, None, {}, {}

    def count_usage(self, row: Row, message: Message, at: ev.Instant) -> None:
        """Count a reply's tokens if they changed: each block has a row, which repeats the usage as it stood then."""
        usage, same_reply = message.usage, message.id is not None and message.id == self.reply_id
        if not same_reply:
            # Telemetry knows a request by the request's id, but not every row has one of its own.
            self._request = row.request_id if row.request_id not in (None, self._row_request_id) else message.id
        self.reply_id, self._row_request_id = message.id, row.request_id
        if usage is None:
            return
        cached = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        counts = (usage.input_tokens or 0, usage.output_tokens or 0, *cached)
        if same_reply and counts == self._counts:
            return
        self._counts = counts
        self.run.usage(
            id=f"{row.uuid}:usage",
            at=at,
            request=self._request,
            model=label(message.model),
            input_tokens=counts[0],
            output_tokens=counts[1],
            cache_read_tokens=counts[2],
            cache_write_tokens=counts[3],
            cached_for_an_hour=(usage.cache_creation and usage.cache_creation.ephemeral_1h_input_tokens) or 0,
        )

    def open_call(self, id: str, block: Block, at: ev.Instant) -> Call:
        tool, given = label(block.name) or "tool", block.input
        essential, timeout_s = calls.essential_input(tool, given), calls.timeout_s(tool, given)
        call = self.run.tool_started(
            id=f"{id}:call", at=at, call=id, tool=tool, input=given, compare_as=essential, timeout_s=timeout_s
        )
        if question := calls.QUESTION_TOOLS.get(tool):
            self.ask_person(f"{id}:question", at, question, id)
        return call

    def ask_person(self, id: str, at: ev.Instant, reason: str, call: str | None) -> None:
        self.run.wait(
            id=id, at=at, wait=id, call=call, blocker="you", blocker_type="human", reason=reason, ends_on_resume=False
        )
