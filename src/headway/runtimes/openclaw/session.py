"""Turn a session's transcript into runs. The session is their operation."""

from bisect import bisect_right
from collections.abc import Callable
from operator import itemgetter

from msgspec import Struct

from headway.model import events as ev
from headway.model.parsing import instant
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import Call
from headway.runtimes.openclaw import RUNTIME, entries
from headway.runtimes.openclaw.calls import awaited_session
from headway.runtimes.openclaw.entries import Entry, Message, Prompt, Trigger
from headway.runtimes.openclaw.run import TICK_S, OpenClawRun
from headway.runtimes.titles import ConversationTitles

UNKNOWN_AGENT = "openclaw"
# After this long, another agent's message to a run that has ended begins a new task.
CONVERSATION_PAUSE_S = 600.0
_COPIES_ARE_OLDER_BY_S = 1.0
# The other prompts are the gateway's own text.
_WORDED = (Trigger.PERSON, Trigger.CRON, Trigger.PARENT)
_NUDGES = (Trigger.SYSTEM, Trigger.PEER)

HadEnded = Callable[[str, ev.Instant], bool | None]
"""Tells whether the subagent with a session key was done by a time, or None if its transcript is not known."""
JobName = Callable[[str], str | None]


class Send(Struct, frozen=True):
    """A call that blocks on another session's reply."""

    run: OpenClawRun
    call: Call
    target: str
    at: ev.Instant


def heartbeat_job(agent: str) -> str:
    return f"heartbeat-{agent}"


class Session:
    def __init__(self, id: str, agent: str, batch: BatchBuilder, had_ended: HadEnded, job_name: JobName) -> None:
        self.id, self.agent = id, agent
        self.key: str | None = None
        self.label: str | None = None
        self.titles = ConversationTitles(batch)
        self.began_at: ev.Instant = 0.0
        self.folder: str | None = None
        self.is_subagent = False
        self.runs: dict[str, OpenClawRun] = {}
        self.unfinished: dict[OpenClawRun, None] = {}
        self.current: OpenClawRun | None = None
        self.spawned: dict[str, OpenClawRun] = {}
        """By subagent's session key, the run that started it, until the two are linked."""
        self.sends: list[Send] = []
        self._batch, self._had_ended, self._job_name = batch, had_ended, job_name
        self._task: OpenClawRun | None = None
        """The latest run that is not a heartbeat: the one that a notice is meant for."""
        self._turns: list[tuple[ev.Instant, OpenClawRun]] = []
        self._unseen: list[OpenClawRun] = []
        """The runs that no later prompt has closed yet."""
        self._entry_hashes: set[int] = set()
        self._is_fork = False
        self._nudge: str | None = None
        """The latest message, if the gateway or another agent wrote it to make the run go on."""

    @property
    def name(self) -> str:
        return (self.label or "subagent") if self.is_subagent else self.agent

    def run_at(self, at: ev.Instant) -> OpenClawRun | None:
        """Return the run whose turn it was at that time."""
        index = bisect_right(self._turns, at, key=itemgetter(0))
        return self._turns[index - 1][1] if index else None

    def handle(self, entry: Entry) -> None:
        """Apply the next entry. Raise ValueError if it needs a time and has none."""
        if entry.type == "session" and not self.began_at:
            self.folder = entry.cwd if isinstance(entry.cwd, str) else None
            self.began_at, self._is_fork = instant(entry.timestamp), bool(entry.parent_session)
        elif entry.type == "message" and entry.message:
            self._message(entry, entry.message, instant(entry.timestamp or entry.message.timestamp))
        elif entry.type == "compaction":
            if self.current and self.current.in_turn and self._is_new(entry.id):
                self.current.mark(ev.Compacted, at=instant(entry.timestamp))
        elif entry.type not in entries.BOOKKEEPING_TYPES:
            self._batch.skip(RUNTIME, entry.type)

    def _is_new(self, *identity: object) -> bool:
        known = len(self._entry_hashes)
        self._entry_hashes.add(hash(repr(identity)))
        return len(self._entry_hashes) > known

    def _message(self, entry: Entry, message: Message, at: ev.Instant) -> None:
        if self._is_fork and at < self.began_at - _COPIES_ARE_OLDER_BY_S:
            return
        # Shortening an old result makes OpenClaw append the messages after it again, under new entry ids.
        calls = message.tool_call_id or [block.id for block in message.tool_calls]
        text = None if calls else message.text
        if not self._is_new(message.role, message.timestamp or entry.id or at, calls, message.response_id, text):
            return
        self._batch.advance_to(at)
        id = entry.id or f"{self.id[:64]}@{at:.3f}"
        if message.role == "user":
            self._prompt(prompt := entries.prompt_of(message), message.run_id or id, at)
            self._nudge = entries.request_in(message) if prompt.trigger in _NUDGES else None
            if self.current and prompt.trigger in _WORDED:
                self.titles.add_prompt((self.id, self.current.id), entries.request_in(message))
        elif message.is_from_model:
            self._reply(message, id, at)
        elif message.role == "toolResult" and self.current and (child := self.current.finish_call(message, at)):
            self.spawned[child] = self.current

    def _prompt(self, prompt: Prompt, id: str, at: ev.Instant) -> None:
        if self.current and prompt.trigger is not Trigger.RESTART:
            self.current.confirm_failure()
        if not self.runs:
            self.is_subagent = prompt.trigger is Trigger.PARENT or ":subagent:" in (self.key or "")
        if run := self._resumed_by(prompt.trigger, at):
            if prompt.trigger is Trigger.ALL_CHILDREN:
                run.children.clear()
            elif prompt.trigger is Trigger.COMMAND_EXIT:
                run.commands.clear()
            elif prompt.trigger is Trigger.CHILD:
                # The notice's turn has an id of its own, under which it may be stored as a run.
                if id not in self.runs:
                    run.join(at=at, alias=id)
                if not prompt.sender:
                    self._on_unnamed_notice(run, at)
            run.children.pop(prompt.sender or "", None)
            self._resume(run, at)
            return
        if prompt.trigger is Trigger.PERSON:
            for earlier in self._unseen:
                earlier.close_for_next_prompt(at)
            self._unseen = []
        self._start(prompt, id, at)

    def _on_unnamed_notice(self, run: OpenClawRun, at: ev.Instant) -> None:
        """Take a notice that names no sender as from a subagent that has ended, or else one that cannot be seen."""
        for state in (True, None):
            if sender := next((key for key in run.children if self._had_ended(key, at) is state), None):
                del run.children[sender]
                return

    def _resumed_by(self, trigger: Trigger, at: ev.Instant) -> OpenClawRun | None:
        """Return the run that a message continues, or None if it starts a new one."""
        if self.is_subagent or trigger is Trigger.RESTART:
            return self.current
        if trigger in (Trigger.PERSON, Trigger.CRON, Trigger.HEARTBEAT):
            return None
        if waiter := next((run for run in (self.current, self._task) if run and run.waits), None):
            return waiter
        run = self._task or self.current
        if trigger is Trigger.RECOVERY:
            return run
        # Resuming must not turn a failure into a claim.
        if run is None or run.was_aborted:
            return None
        is_notice = trigger in (Trigger.CHILD, Trigger.ALL_CHILDREN, Trigger.COMMAND_EXIT)
        return run if is_notice or at < run.last_at + CONVERSATION_PAUSE_S else None

    def _start(self, prompt: Prompt, id: str, at: ev.Instant) -> OpenClawRun:
        # OpenClaw knows a firing by the session that it opens.
        name = self.id if prompt.trigger is Trigger.CRON and not self.runs else id
        run = OpenClawRun(self._batch, self.id, f"{name[:480]}@{at:.3f}" if name in self.runs else name, at)
        self.runs[run.id] = run
        job = None
        if prompt.trigger is Trigger.HEARTBEAT:
            run.job_id = job = heartbeat_job(self.agent)
        else:
            self._task = run
            if prompt.job_id:
                run.job_id = prompt.job_id
                job = self._job_name(prompt.job_id) or prompt.job_name or prompt.job_id
        knows_agent = self.agent != UNKNOWN_AGENT
        unattended = prompt.trigger in (Trigger.CRON, Trigger.HEARTBEAT)
        run.start(agent=self.name if knows_agent else None, job=job, unattended=unattended, folder=self.folder)
        run.receipt.begin()
        run.receipt.has_history = len(self.runs) > 1 or not unattended
        if not knows_agent:
            # A copy of a transcript must not rename the agent that its original names.
            run.amend(at=at + TICK_S, agent=self.name)
        self._unseen.append(run)
        self._make_current(run, at)
        return run

    def _resume(self, run: OpenClawRun, at: ev.Instant) -> None:
        if run.is_closed:
            self._unseen.append(run)
        run.begin_turn(at)
        self._make_current(run, at)

    def _make_current(self, run: OpenClawRun, at: ev.Instant) -> None:
        if self.current and self.current is not run:
            self.current.superseded_at = at
        self.current = run
        self.unfinished[run] = None
        self._turns.append((max(at, self._turns[-1][0]) if self._turns else at, run))

    def _unprompted(self, message: Message, id: str, at: ev.Instant) -> OpenClawRun | None:
        """Return the run of a reply that follows no prompt: a retry, or a resumption that left no message."""
        current = self.current
        retries = current and current.was_aborted and at < current.last_at + CONVERSATION_PAUSE_S
        run = current if retries else self._resumed_by(Trigger.SYSTEM, at)
        if message.text.strip() in entries.SILENT_REPLIES and not (run and (run.waits or (retries and run.job_id))):
            return None
        if run is None:
            if current:
                current.confirm_failure()
            return self._start(Prompt(Trigger.SYSTEM), message.run_id or id, at)
        if run.waits and not retries:
            self._on_unnamed_notice(run, at)
        self._resume(run, at)
        return run

    def _reply(self, message: Message, id: str, at: ev.Instant) -> None:
        current = self.current
        run = current if current and current.in_turn else self._unprompted(message, id, at)
        if billed := run or current:
            billed.count_usage(message, id, at)
        if run is None:
            return
        if message.run_id:
            run.turn_ids.add(message.run_id)
        if message.stop_reason in ("error", "aborted"):
            run.abort_turn(at, _error_name(message) if message.stop_reason == "error" else None)
            return
        run.model_replied(at)
        self.unfinished[run] = None
        run.abandon_calls(at=at)
        run.receipt.reply(text=message.text)
        for block in message.tool_calls:
            call = run.open_call(block, at)
            if target := awaited_session(call.tool, call.arguments):
                self.sends.append(Send(run, call, target, at))
        if not run.calls and message.stop_reason == "length":
            run.abort_turn(at, "max_tokens")
        elif not run.calls and message.stop_reason != "toolUse":
            if self._nudge is not None:
                run.replied(at=at, text=message.text, answers=self._nudge)
            run.children = {key: None for key in run.children if not self._had_ended(key, at)}
            run.end_turn(at, yielded=False)


def _error_name(message: Message) -> str:
    code = str(message.error_code)
    return f"model request error {code}" if code.isdecimal() and len(code) == 3 else "model request error"
