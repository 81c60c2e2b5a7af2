"""Turn a session's transcript into runs. The session is their operation."""

from bisect import bisect_right
from collections.abc import Callable
from operator import itemgetter
from typing import Any

from msgspec import Struct

from headway.client.git_project import git_project
from headway.model import events as ev
from headway.model.parsing import instant, label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.openclaw import RUNTIME
from headway.runtimes.openclaw.calls import Call
from headway.runtimes.openclaw.entries import (
    BOOKKEEPING_TYPES,
    SILENT_REPLIES,
    Cause,
    Entry,
    Message,
    Prompt,
    prompt_of,
)
from headway.runtimes.openclaw.turn import AN_INSTANT_S, Run

UNKNOWN_AGENT = "openclaw"
# After this long, another agent's message to a run that has ended begins a new task.
CONVERSATION_PAUSE_S = 600.0
_COPIES_ARE_OLDER_BY_S = 1.0


class Neighbours(Struct, frozen=True):
    """What a session needs to know of the rest of its gateway."""

    had_ended: Callable[[str, ev.Instant], bool]
    """Whether the subagent with a session key was done by a time."""
    job_name: Callable[[str], str | None]


class Send(Struct, frozen=True):
    run: Run
    call: Call
    at: ev.Instant


def heartbeat_job(agent: str) -> str:
    return f"heartbeat-{agent}"


class Session:
    def __init__(self, id: str, agent: str, batch: BatchBuilder, neighbours: Neighbours) -> None:
        self.id, self.agent = id, agent
        self.key: str | None = None
        self.label: str | None = None
        self.began_at: ev.Instant = 0.0
        self.folder: str | None = None
        self.is_subagent = False
        self.runs: dict[str, Run] = {}
        self.unfinished: dict[Run, None] = {}
        self.current: Run | None = None
        self.spawned: dict[str, Run] = {}
        """By subagent's session key, the run that started it, until the two are linked."""
        self.sends: list[Send] = []
        self._batch, self._neighbours = batch, neighbours
        self._task: Run | None = None
        """The latest run that is not a heartbeat: the one that a notice is meant for."""
        self._turns: list[tuple[ev.Instant, Run]] = []
        self._unanswered: list[Run] = []
        self._seen: set[int] = set()
        self._is_fork = False

    @property
    def name(self) -> str:
        return (self.label or "subagent") if self.is_subagent else self.agent

    def run_at(self, at: ev.Instant) -> Run | None:
        """The run whose turn it was."""
        index = bisect_right(self._turns, at, key=itemgetter(0))
        return self._turns[index - 1][1] if index else None

    def take(self, entry: Entry) -> None:
        """Raise ValueError if it is an entry that needs a time and has none."""
        if entry.type == "session" and not self.began_at:
            self.folder = entry.cwd if isinstance(entry.cwd, str) else None
            self.began_at, self._is_fork = instant(entry.timestamp), bool(entry.parent_session)
        elif entry.type == "message" and entry.message:
            self._message(entry, entry.message, instant(entry.timestamp or entry.message.timestamp))
        elif entry.type == "compaction":
            if self.current and self.current.in_turn and self._is_new(entry.id):
                self.current.write(ev.Compacted, instant(entry.timestamp))
        elif entry.type not in BOOKKEEPING_TYPES:
            self._batch.skipped[f"{RUNTIME} {entry.type[:64] or '(no type)'}"] += 1

    def _is_new(self, *identity: object) -> bool:
        known = len(self._seen)
        self._seen.add(hash(repr(identity)))
        return len(self._seen) > known

    def _message(self, entry: Entry, message: Message, at: ev.Instant) -> None:
        if self._is_fork and at < self.began_at - _COPIES_ARE_OLDER_BY_S:
            return
        # Shortening an old result makes OpenClaw append the messages after it again, under new entry ids.
        calls = message.tool_call_id or [block.id for block in message.tool_calls]
        text = None if calls else message.text
        if not self._is_new(message.role, message.timestamp or entry.id or at, calls, message.response_id, text):
            return
        self._batch.latest = max(self._batch.latest, at)
        id = entry.id or f"{self.id[:64]}@{at:.3f}"
        if message.role == "user":
            self._prompt(prompt_of(message), message.run_id or id, at)
        elif message.is_from_model:
            self._reply(message, id, at)
        elif message.role == "toolResult" and self.current:
            self._result(self.current, message, at)

    # Who a turn belongs to

    def _prompt(self, prompt: Prompt, id: str, at: ev.Instant) -> None:
        if self.current and prompt.cause is not Cause.RESTART:
            self.current.give_up()
        if not self.runs:
            self.is_subagent = prompt.cause is Cause.PARENT or ":subagent:" in (self.key or "")
        if run := self._woken_by(prompt.cause, at):
            if prompt.cause is Cause.ALL_CHILDREN:
                run.children.clear()
            elif prompt.cause is Cause.COMMAND_EXIT:
                run.commands.clear()
            run.children.pop(prompt.sender or "", None)
            self._wake(run, at)
            return
        if prompt.cause is Cause.PERSON:
            for earlier in self._unanswered:
                earlier.close(at, ev.NEXT_PROMPT)
            self._unanswered = []
        self._start(prompt, id, at)

    def _woken_by(self, cause: Cause, at: ev.Instant) -> Run | None:
        if self.is_subagent or cause is Cause.RESTART:
            return self.current
        if cause in (Cause.PERSON, Cause.CRON, Cause.HEARTBEAT):
            return None
        if waiter := next((run for run in (self.current, self._task) if run and run.waits), None):
            return waiter
        run = self._task or self.current
        if cause is Cause.RECOVERY:
            return run
        # A wake-up must not turn a failure into a claim.
        if run is None or run.broke_off:
            return None
        is_notice = cause in (Cause.CHILD, Cause.ALL_CHILDREN, Cause.COMMAND_EXIT)
        return run if is_notice or at < run.last_at + CONVERSATION_PAUSE_S else None

    def _start(self, prompt: Prompt, id: str, at: ev.Instant) -> Run:
        # OpenClaw knows a firing by the session that it opens.
        name = self.id if prompt.cause is Cause.CRON and not self.runs else id
        run = Run(self._batch, self.id, f"{name[:480]}@{at:.3f}" if name in self.runs else name, at)
        self.runs[run.run] = run
        job = None
        if prompt.cause is Cause.HEARTBEAT:
            run.job_id = job = heartbeat_job(self.agent)
        else:
            self._task = run
            if prompt.job_id:
                run.job_id = prompt.job_id
                job = self._neighbours.job_name(prompt.job_id) or prompt.job_name or prompt.job_id
        place: dict[str, Any] = git_project(self.folder)._asdict()
        is_placed = self.agent != UNKNOWN_AGENT
        unattended = prompt.cause in (Cause.CRON, Cause.HEARTBEAT)
        run.start(at, agent=self.name if is_placed else None, job=job, unattended=unattended, **place)
        if not is_placed:
            # A copy of a transcript must not rename the agent that its original names.
            run.note(ev.Started, "", at + AN_INSTANT_S, agent=self.name)
        if self.folder:
            self._batch.folders[self.id, run.run] = self.folder
        self._unanswered.append(run)
        self._give_turn(run, at)
        return run

    def _wake(self, run: Run, at: ev.Instant) -> None:
        if run.is_closed:
            self._unanswered.append(run)
        run.wake(at)
        self._give_turn(run, at)

    def _give_turn(self, run: Run, at: ev.Instant) -> None:
        if self.current and self.current is not run:
            self.current.superseded_at = at
        self.current = run
        self.unfinished[run] = None
        self._turns.append((max(at, self._turns[-1][0]) if self._turns else at, run))

    def _unprompted(self, message: Message, id: str, at: ev.Instant) -> Run | None:
        """The run of a reply that follows no prompt: a retry, or a wake-up that left no message."""
        current = self.current
        retries = current and current.broke_off and at < current.last_at + CONVERSATION_PAUSE_S
        run = current if retries else self._woken_by(Cause.SYSTEM, at)
        if message.text.strip() in SILENT_REPLIES and not (run and (run.waits or (retries and run.job_id))):
            return None
        if run is None:
            if current:
                current.give_up()
            return self._start(Prompt(Cause.SYSTEM), message.run_id or id, at)
        self._wake(run, at)
        return run

    # What happens in a turn

    def _reply(self, message: Message, id: str, at: ev.Instant) -> None:
        current = self.current
        run = current if current and current.in_turn else self._unprompted(message, id, at)
        if payer := run or current:
            payer.count_usage(message, id, at)
        if run is None:
            return
        if message.run_id:
            run.turn_ids.add(message.run_id)
        if message.stop_reason in ("error", "aborted"):
            run.break_off(at, _error_name(message) if message.stop_reason == "error" else None)
            return
        run.worked(at)
        self.unfinished[run] = None
        run.cut_calls(at)
        for block in message.tool_calls:
            if (call := run.open_call(block, at)).awaited_session:
                self.sends.append(Send(run, call, at))
        if not run.calls and message.stop_reason != "toolUse":
            run.children = {key: None for key in run.children if not self._neighbours.had_ended(key, at)}
            run.stop(at, list(run.children), yielded=False)

    def _result(self, run: Run, message: Message, at: ev.Instant) -> None:
        if (finished := run.finish_call(message, at)) is None:
            return
        call, result = finished
        child = label(result.details.get("childSessionKey")) if call.tool == "sessions_spawn" and result.ok else None
        # Other kinds of child run in another program, whose transcript is not here.
        if child and ":subagent:" in child:
            self.spawned[child] = run
            if result.details.get("expectsCompletionMessage") is not False:
                run.children[child] = None
        if call.tool == "sessions_yield" and result.status == "yielded" and run.in_turn:
            run.stop(at, list(run.children), yielded=True)


def _error_name(message: Message) -> str:
    code = str(message.error_code)
    return f"model request error {code}" if code.isdecimal() and len(code) == 3 else "model request error"
