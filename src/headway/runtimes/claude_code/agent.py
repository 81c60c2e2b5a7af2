"""One agent of a conversation (the lead, a subagent or a teammate), and the state of its current run."""

from itertools import takewhile
from typing import Any, NamedTuple

from msgspec import Struct

from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import Call, Ending, RunBuilder
from headway.runtimes.claude_code import calls
from headway.runtimes.claude_code.hook import background
from headway.runtimes.claude_code.receipts import CallRecorder
from headway.runtimes.claude_code.rows import Block, Row
from headway.runtimes.claude_code.usage import UsageCounter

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


class Task(NamedTuple):
    """A command, monitor or workflow in the background."""

    due_at: ev.Instant | None = None
    ends: bool = False
    """It is meant to finish, unlike a server."""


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
        self.tasks: dict[str, Task] = {}
        """What else it left running in the background."""
        self.expects_wakeup = False
        self.is_unattended = False
        self.claim_pending = False
        """It stopped only to wait for other agents. If it is never resumed, that stop was its claim."""
        self.trailing_text: tuple[str, ev.Instant] | None = None
        """The id and time of a reply that may have ended the turn, though it does not say so."""
        self.cut_off_by: str | None = None
        """The limit that its latest reply ran into."""
        self.has_replied = False
        """The model has replied since the turn began."""
        self.command: tuple[Row, ev.Instant] | None = None
        """A slash command, which becomes a run if the model answers it."""
        self.in_copied_turn = False
        self.prompt_hash: int | None = None
        """Of the prompt that started a subagent, until the call that made it is found."""
        self.message_id: str | None = None
        self.usage = UsageCounter()
        self.recorder = CallRecorder()
        self.place: tuple[str | None, str | None] = (None, None)
        """The folder and branch of its latest row."""
        self.has_history = bool(id)
        """Something came before its next run: a turn, a fork's original, or a parent's work."""
        self.probed_at: ev.Instant = 0.0
        self._news = ""
        """The row that last told it something new: a prompt, a notice or a message."""
        self._is_made_to_go_on = False
        """Since then, a reply that called nothing has been followed by another."""
        self._answer: tuple[str, str, ev.Instant] | None = None
        """The id, text and time of its latest reply, if that called nothing."""
        self._batch = batch

    @property
    def is_open(self) -> bool:
        """Whether its run is in a turn, or stopped to wait for other agents."""
        return not self.run.is_closed and (self.run.in_turn or self.claim_pending)

    def start(self, run: str, row: Row, at: ev.Instant, *, parent: str | None = None, after: ev.Event | None) -> None:
        self.run = RunBuilder(self._batch, source=SOURCE, operation=self.run.operation, run=run)
        self.in_copied_turn, self.has_replied, self.command = False, False, None
        self.is_unattended = background.is_headless(row.entrypoint) and not self.id
        self.hear(str(row.uuid))
        self.run.start(
            id=f"{row.uuid}:start",
            at=at,
            after=after,
            agent=(self.name or label(self.meta.agent_type) or "subagent") if self.id else LEAD,
            parent=parent,
            unattended=self.is_unattended,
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

    def hear(self, id: str) -> None:
        """Record that a row told it something new, to which any reply is a fresh one."""
        self._news, self._is_made_to_go_on, self._answer = id, False, None

    def on_reply(self, id: str, text: str, at: ev.Instant, *, is_new: bool, has_calls: bool) -> None:
        """Follow a row of a reply, to report the replies that a stop hook or Claude Code itself forced."""
        if is_new and self._answer:
            self._report_answer()
            self._is_made_to_go_on = True
        if has_calls:
            self._answer = None
        elif is_new:
            self._answer = id, text, at
        elif self._answer:
            self._answer = id, self._answer[1] + text, at
        self.has_replied = True

    def _report_answer(self) -> None:
        if self._answer and self._is_made_to_go_on:
            id, text, at = self._answer
            self.run.replied(id=f"{id}:reply", at=at, text=text, answers=self._news)

    def resume(self, id: str, at: ev.Instant, *, after: ev.Event | None = None, prompt: str | None = None) -> None:
        if self.run.id and not self.run.in_turn:
            self.run.resume(id=f"{id}:wake", at=at, after=after, alias=None if prompt == self.run.id else prompt)
            self.claim_pending = self.has_replied = False

    def stop(self, id: str, at: ev.Instant, blockers: dict[str, str]) -> None:
        """End the turn. `blockers` are the agents that it waits on, each with the reason."""
        run = self.run
        self._report_answer()
        # The waits are named as the hook names them, so that both reports of one wait are merged.
        for name, reason in blockers.items():
            start, wait = f"{id}:wait{len(run.waits)}", f"background:{name[:200]}"
            run.wait(id=start, at=at, wait=wait, blocker=name, blocker_type="agent", reason=reason)
        for name, task in self.tasks.items():
            run.wait(id=f"{id}:wait{len(run.waits)}", at=at, **background.wait_fields(name, task.due_at, at))
        if not blockers:
            run.claim_done(id=f"{id}:claim", at=at)
        run.in_turn, self.claim_pending, self.trailing_text = False, bool(blockers), None

    def end(self, kind: Ending, id: str, at: ev.Instant, reason: str | None) -> None:
        if self.is_open:
            self.run.end(kind, id=f"{id}:end", at=at, reason=reason)
            self.run.end_waits(at=at)
            self.claim_pending, self.trailing_text = False, None

    def close(self, id: str, at: ev.Instant, reason: str, *, left_agents: bool = False) -> None:
        """Close the run. `left_agents` says that a subagent which it waits on is still at work."""
        if not self.run.id or (self.run.is_closed and reason != ev.NEXT_PROMPT):
            return
        # A teammate that stopped because it was blocked never said that it was done.
        if self.claim_pending and not self.is_teammate:
            self.run.claim_done(id=f"{id}:last-word:{self.id}", at=at)
        has_work = self.expects_wakeup or any(task.ends for task in self.tasks.values())
        if reason == "exit" and self.is_unattended and (has_work or left_agents):
            reason = ev.LEFT_WORK
        self.run.close(id=f"{id}:close:{self.id}", at=at, reason=reason)
        self.claim_pending, self.trailing_text, self.awaited, self.tasks = False, None, {}, {}
        self.expects_wakeup = False

    def open_call(self, id: str, block: Block, reply: str | None, at: ev.Instant) -> Call:
        tool, given = label(block.name) or "tool", block.input
        essential, timeout_s = calls.essential_input(tool, given), calls.timeout_s(tool, given)
        call = self.run.tool_started(
            id=f"{id}:call",
            at=at,
            call=id,
            tool=tool,
            input=given,
            compare_as=essential,
            timeout_s=timeout_s,
            reply=reply,
        )
        if question := calls.QUESTION_TOOLS.get(tool):
            self.ask_person(f"{id}:question", at, question, id)
        return call

    def drop_calls_before(self, answered: Call, at: ev.Instant) -> None:
        """Finish earlier replies' calls, whose results are lost: the model replies again only once it has them all."""
        for id, call in list(takewhile(lambda item: item[1] is not answered, self.run.calls.items())):
            if call.reply and answered.reply and call.reply != answered.reply and not call.child:
                self.run.tool_finished(id=f"{id}:lost", at=at, call=id)

    def ask_person(self, id: str, at: ev.Instant, reason: str, call: str | None) -> None:
        self.run.wait(
            id=id, at=at, wait=id, call=call, blocker="you", blocker_type="human", reason=reason, ends_on_resume=False
        )
