"""The Python SDK: report an agent's runs from inside it. Reporting only adds to a queue; see `sender`."""

import json
import os
import sys
import threading
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Self

from headway.client import sender
from headway.client.content import snapshot
from headway.client.git_project import git_project
from headway.client.inbox_poller import RunInbox
from headway.client.outgoing import to_name, warn_once

SOURCE = "sdk"
VERSION = "sdk/1"

_TOKEN_PREFIX = "hw1."
_UNSET: Any = object()
_current: ContextVar["Run | None"] = ContextVar("headway.run", default=None)


def run(
    *,
    agent: str,
    task: str | None = None,
    parent: "Run | str | None" = None,
    operation: str | None = None,
    id: str | None = None,
    window_s: float | None = None,
    window_steps: int | None = None,
    heartbeat_s: float | None = sender.HEARTBEAT_S,
    checks: Sequence[str] = (),
    metrics: Sequence[str] = (),
    job: str | None = None,
    owner: str | None = None,
    unattended: bool = False,
) -> "Run":
    """Start one attempt by one agent at one task, for use in a `with` block. All names are stored as they are.

    `parent` is a run or a token, and defaults to the run of the enclosing block. Runs with no parent work together
    by naming the same `operation`. `checks` and `metrics` name the outcome checks and progress metrics to expect.
    """
    if not parent and (enclosing := _current.get()) and enclosing._is_open:
        parent = enclosing
    cause = parent._position() if isinstance(parent, Run) else _parse_token(parent) if parent else None
    id = to_name(id or "") or os.urandom(8).hex()
    # Under `headway run`, the program's own runs are children of the run that wraps it.
    wrapper = None if parent or operation else to_name(os.environ.get("HEADWAY_RUN", ""))
    operation = to_name(operation or "") or (cause.operation if cause else wrapper or id)
    if cause and cause.operation != operation:
        cause = None
    heartbeat_s = max(float(heartbeat_s), sender.MIN_HEARTBEAT_S) if heartbeat_s else None
    new = Run(operation, id, heartbeat_s, parent if cause and isinstance(parent, Run) else None)
    project, worktree = git_project(_working_folder())
    new._report(
        "started",
        agent=agent,
        task=task,
        parent=cause.run if cause else wrapper or None,
        depends_on=cause and [cause.event],
        window_s=window_s,
        window_steps=window_steps,
        heartbeat_s=heartbeat_s,
        checks=[checks] if isinstance(checks, str) else checks or None,
        metrics=[metrics] if isinstance(metrics, str) else metrics or None,
        job=job,
        owner=owner,
        unattended=unattended,
        runtime="python",
        project=project,
        worktree=worktree,
        versions={"adapter": VERSION},
    )
    return new


class _Position(NamedTuple):
    """A run's latest event. A token is one of these as text."""

    operation: str
    run: str
    event: str


class _Block:
    """A context manager for both `with` and `async with`, since it never waits. Subclasses define `__exit__`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


class Run(_Block):
    """A run that `headway.run` started. Any thread or task may use it."""

    def __init__(self, operation: str, id: str, heartbeat_s: float | None, parent: "Run | None") -> None:
        self.operation, self.id = operation, id
        self._heartbeat_s, self._parent = heartbeat_s, parent
        self._sender = sender.shared()
        self._sequence_lock = self._sender.sequence_lock
        self._boot_id, self._sequence, self._last_event = os.urandom(8).hex(), 0, ""
        self._pid, self._started_at = os.getpid(), time.monotonic()
        self._is_open = False
        self._has_claimed = False
        """Its last claim stands. Repeating that would make the claim's checks stale."""
        self._has_given_up = False
        self._context: object = None
        self._enclosing: Run | None = None
        self._parent_wait: Wait | None = None
        self._inbox: RunInbox | None = None

    def progress(
        self,
        *,
        metric: str = "progress",
        value: float | None = None,
        better: Literal["higher", "lower"] = "higher",
        artifact: object = None,
    ) -> None:
        """Report progress. It counts if `artifact` (the content) is new for this metric, or `value` is the best yet."""
        self._has_claimed = False
        self._report("progress", metric=metric, value=value, better=better, artifact=snapshot(artifact))

    def tool(
        self,
        name: str,
        *,
        input: object = None,
        output: object = _UNSET,
        ok: bool | None = None,
        timeout_s: float | None = None,
    ) -> "ToolCall":
        """Start a tool call, for use in a `with` block. Given `output` or `ok`, report a call that has finished."""
        call, self._has_claimed = ToolCall(self, name), False
        fields = {"call": call._id, "tool": name, "input": snapshot(input)}
        if output is _UNSET and ok is None:
            self._report("tool_started", timeout_s=timeout_s, **fields)
        else:
            call._is_open = False
            content = None if output is _UNSET else snapshot(output, is_output=True)
            self._report("tool_finished", ok=ok is None or bool(ok), output=content, **fields)
        return call

    def usage(
        self,
        *,
        model: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cache_read_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cost_usd: float | None = None,
        request: str | None = None,
    ) -> None:
        """Report one model request. The four counts do not overlap. Without a cost, the server prices the tokens."""
        self._report(
            "usage",
            model=model,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
            cost_usd=cost_usd,
            request=request,
        )

    def replied(self, *, output: object, input: object = None) -> None:
        """Report a model reply that called no tool. `input` is the last new thing that the model was told."""
        self._report("replied", input=snapshot(input), output=snapshot(output, is_output=True))

    def waiting_on(
        self,
        *,
        agent: "Run | str | None" = None,
        person: str | None = None,
        external: str | None = None,
        reason: str | None = None,
        due_in_s: float | None = None,
        authority: str | None = None,
        operation: str | None = None,
    ) -> "Wait":
        """Report a wait that lasts for a `with` block, on an agent (its name, run or run id), a person or a system.

        `authority` names a decision that only a person may take. `operation` is the agent's, if that is another one.
        """
        if isinstance(agent, Run):
            operation, agent = agent.operation, agent.id
        blockers = [pair for pair in (("human", person), ("agent", agent), ("external", external)) if pair[1]]
        if len(blockers) != 1:
            warn_once("`waiting_on` takes exactly one of `agent`, `person` and `external`")
        blocker_type, blocker = blockers[0] if blockers else ("external", "something unnamed")
        wait = Wait(self)
        self._report(
            "wait_started",
            wait=wait.id,
            blocker=blocker,
            blocker_type=blocker_type,
            blocker_operation=None if operation == self.operation else operation,
            reason=reason,
            owner=person,
            due_in_s=due_in_s,
            authority=authority,
        )
        return wait

    def done(self) -> None:
        """Claim now that the task is done. A block that ends normally makes the claim by itself."""
        self._has_claimed = True
        self._report("claimed_done")

    def fail(self, reason: str | None = None) -> None:
        """Report that the task failed, without raising. The reason is stored as it is."""
        self._has_given_up = True
        self._report("failed", reason=reason)

    def cancel(self, reason: str | None = None) -> None:
        """Report that the task was given up on purpose, so that it is not checked. The reason is stored as it is."""
        self._has_given_up = True
        self._report("cancelled", reason=reason)

    def inbox(self, timeout_s: float = 0.0) -> list[str]:
        """Return the messages of approved recoveries, each once. Wait up to `timeout_s` for the first."""
        if messages := self._open_inbox().take(timeout_s):
            self._has_claimed = False  # A message may have reopened the run.
        return messages

    def token(self) -> str:
        """Return this point in the run as header-safe text, for another process to pass as `parent` or to `after`."""
        # If the other process's events arrived first, their cause would be missing.
        self._sender.wake(urgent=True)
        return _TOKEN_PREFIX + urlsafe_b64encode(json.dumps(self._position()).encode()).decode().rstrip("=")

    def after(self, token: str) -> None:
        """Report that what follows was caused by the point in another run of this operation that `token` names."""
        if token and (cause := _parse_token(token)) and cause.operation == self.operation:
            self._report("heartbeat", depends_on=[cause.event])

    def __enter__(self) -> Self:
        self._is_open, self._context, self._enclosing = True, _execution_context(), _current.get()
        _current.set(self)
        # A parent in the same thread and task is blocked until this run ends. One elsewhere may keep working.
        if (parent := self._parent) and parent._is_open and parent._context == self._context:
            self._parent_wait = parent.waiting_on(agent=self, reason="its result")
        if self._heartbeat_s:
            self._sender.every(self._heartbeat_s, self._heartbeat)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _current.get() is self:
            _current.set(self._enclosing)
        was_open, self._is_open = self._is_open, False
        # A forked child leaves the block too, but only the process that started the run ends it.
        if was_open and os.getpid() == self._pid:
            self._sender.cancel(self._heartbeat)
            if self._inbox:
                self._inbox.close()
            if error and (ending := _ending_of(error)):
                # Only the class is reported, because the message could hold private content.
                self._report(ending, reason=type(error).__name__)
            elif not (self._has_claimed or self._has_given_up):
                self.done()
            self._report("closed", elapsed_s=time.monotonic() - self._started_at)
            if self._parent_wait:
                self._parent_wait.end(after=self._last_event)
        if not (self._enclosing and self._enclosing._is_open and self._enclosing._pid == os.getpid()):
            self._sender.spool_if_worker()
        self._parent = self._enclosing = self._context = None

    def _open_inbox(self) -> RunInbox:
        """Open the inbox on first use, so that a run which never reads it is not recorded as receiving messages."""
        with self._sender.sequence_lock:
            if self._inbox is None or self._inbox.pid != os.getpid():
                self._inbox = RunInbox(self.operation, self.id)
            return self._inbox

    def _heartbeat(self) -> None:
        self._report("heartbeat")

    def _position(self) -> _Position:
        return _Position(self.operation, self.id, self._last_event)

    def _report(self, kind: str, **event: Any) -> None:
        with (lock := self._sender.sequence_lock):
            if lock is not self._sequence_lock:
                # After a fork, start a new sequence: two processes cannot share a counter.
                self._sequence_lock, self._boot_id, self._sequence = lock, os.urandom(8).hex(), 0
                event["depends_on"] = [self._last_event, *(event.get("depends_on") or ())]
            self._sequence = event["source_seq"] = sequence = self._sequence + 1
            self._last_event = event["id"] = f"{self._boot_id}:{sequence}"
            event["kind"], event["boot_id"], event["source"] = kind, self._boot_id, SOURCE
            event["operation"], event["run"] = self.operation, self.id
            event["event_at"] = event["observed_at"] = time.time()
            self._sender.put(event)


class ToolCall(_Block):
    """An open tool call. Set `output` before its block ends. An exception, or `ok = False`, marks it as failed."""

    def __init__(self, run: Run, tool: str) -> None:
        self.output: object = None
        self.ok = True
        self._run, self._tool, self._id = run, tool, run._sender.new_id()
        self._started_at, self._is_open = time.monotonic(), True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._is_open:
            self._is_open = False
            self._run._report(
                "tool_finished",
                call=self._id,
                tool=self._tool,
                ok=error is None and bool(self.ok),
                output=snapshot(self.output, is_output=True) if error is None else _error_text(error),
                elapsed_s=time.monotonic() - self._started_at,
            )


class Wait(_Block):
    """An open wait. Leaving its block ends it."""

    def __init__(self, run: Run) -> None:
        self.id = run._sender.new_id()
        self._run, self._started_at = run, time.monotonic()
        self._message: str | None = None

    def woken(self, timeout_s: float = 0.0) -> str | None:
        """Return the message of an approved recovery that asks for this wait to end, if there is one."""
        self._message = self._message or next(iter(self._run._open_inbox().take(timeout_s, self.id)), None)
        return self._message

    def end(self, after: str | None = None) -> None:
        elapsed = time.monotonic() - self._started_at
        causes = after and [after]
        self._run._report("wait_ended", wait=self.id, elapsed_s=elapsed, depends_on=causes)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.end()


def _parse_token(token: str | bytes) -> _Position | None:
    """Decode a token. It comes from another program, so a bad one is logged rather than raised."""
    try:
        text = (token.decode() if isinstance(token, bytes) else token).strip()
        position = _Position(*json.loads(urlsafe_b64decode(text.removeprefix(_TOKEN_PREFIX) + "==")))
        if text.startswith(_TOKEN_PREFIX) and all(part and isinstance(part, str) for part in position):
            return position
    except (ValueError, TypeError, AttributeError):
        pass
    warn_once("ignoring a token that did not come from `run.token()`")
    return None


def _ending_of(error: BaseException) -> str | None:
    """Return the kind of event for a run that ended with this exception."""
    if isinstance(error, SystemExit):
        return "failed" if error.code else None
    # Other BaseExceptions are requests to stop: Ctrl-C, a cancelled task, a closed generator.
    return "failed" if isinstance(error, Exception) else "cancelled"


def _error_text(error: BaseException) -> str:
    """Return an exception as text to fingerprint, so that a repeated error is recognised."""
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


def _execution_context() -> object:
    """Return the current process, thread and asyncio task."""
    asyncio = sys.modules.get("asyncio")
    try:
        task = asyncio and asyncio.current_task()
    except (RuntimeError, AttributeError):
        task = None
    return os.getpid(), threading.get_ident(), task


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return ""
