"""Turn one thread's records into evidence. A turn is a run, and the root thread is the operation.

Only this thread's own records decide its steps, so the order in which rollouts are read changes nothing.
"""

from headway.client.git_project import git_project
from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.codex import RUNTIME, calls, records
from headway.runtimes.codex.records import Payload, Record, Tokens
from headway.runtimes.codex.turn import Run
from headway.runtimes.native.fields import dig

VERSION = "codex/1"

_ANSWERS = frozenset({"agent_message", "AgentMessage", "Plan", "exited_review_mode", "ExitedReviewMode"})
_UNKNOWN_RECORDS_THAT_MAKE_A_FORMAT = 3


class Thread:
    def __init__(self, meta: Payload, batch: BatchBuilder) -> None:
        self.id, self.operation = str(meta.id)[: ev.MAX_NAME], records.operation_of(meta)[: ev.MAX_NAME]
        self.is_child = records.parent_thread(meta) is not None
        self.run: Run | None = None
        self.spawned: dict[str, str] = {}
        """By subagent's thread, the run that started it."""
        self.dismissed: dict[str, ev.Instant] = {}
        """By subagent's thread, when it was last told to shut down."""
        self._meta, self._context, self._batch = meta, Payload(), batch
        self._turns: set[str] = set()
        self._turn: str | None = None
        self._unanswered: list[Run] = []
        """The runs whose person has not yet moved on from them."""
        self._prompted = self._answered = False
        self._error: str | None = None
        self._total: Tokens | None = None
        self._itemises_usage = False
        self._strays = 0

    @property
    def is_understood(self) -> bool:
        return bool(self._turns) or self._strays < _UNKNOWN_RECORDS_THAT_MAKE_A_FORMAT

    def take(self, record: Record, at: ev.Instant) -> None:
        payload, run = record.payload, self.run
        if run and run.calls:
            run.look_for_prompt(at)
        if record.type == "event_msg":
            self._event(payload, at)
        elif record.type == "response_item":
            self._item(payload, at)
        elif record.type == "turn_context":
            self._context = payload
            if run and run.in_turn and isinstance(payload.cwd, str):
                self._batch.folders[self.operation, run.run] = payload.cwd
        elif record.type == "token_usage_record":
            self._itemises_usage = True
            if run and payload.usage:
                request = payload.response_id or f"{self.id[:64]}@{at:.3f}"
                run.count_usage(request, label(payload.model or self._context.model), payload.usage, at)
        elif record.type == "compacted":
            if run and run.in_turn:
                run.write(ev.Compacted, at)
        elif record.type != "session_meta" and record.type not in records.BOOKKEEPING_TYPES:
            self._skip(record.type)

    def _skip(self, kind: str) -> None:
        self._strays += 1
        self._batch.skipped[f"{RUNTIME} {kind[:64] or '(no type)'}"] += 1

    def _event(self, event: Payload, at: ev.Instant) -> None:
        item = event.item if event.type == "item_completed" and isinstance(event.item, dict) else None
        kind = str(item.get("type")) if item else event.type
        if kind in ("task_started", "turn_started"):
            self._begin_turn(event, at)
        elif kind == "token_count":
            self._count_tokens(event, at)
        elif kind in ("user_message", "UserMessage"):
            self._prompt(at)
        elif not (run := self.run) or not run.in_turn:
            return
        elif kind in ("task_complete", "turn_complete", "turn_aborted"):
            if event.turn_id in (None, self._turn):
                self._end_turn(run, event, at)
        elif kind in _ANSWERS:
            self._answered, self._error = True, None
        elif kind == "error":
            self._error = _error_name(event.codex_error_info)
        elif child := label(event.new_thread_id or event.agent_thread_id):
            self.spawned.setdefault(child, run.run)
        elif call := run.calls.get(str(item.get("id") if item else event.call_id)):
            call.reported = calls.reported_success(item or event)

    def _begin_turn(self, event: Payload, at: ev.Instant) -> None:
        turn = event.turn_id or f"{self.id[:64]}@{at:.3f}"
        if turn in self._turns:
            return
        self._turns.add(turn)
        if records.is_copied_turn(self._meta, turn):
            return
        self._turn, self._prompted, self._answered, self._error = turn, False, False, None
        if self.run and self.is_child:
            self.run.resume(turn, at)
            return
        if self.run and self.run.in_turn:
            self.run.close(at, "process_ended")
        self.run = Run(self._batch, self.operation, turn, at)
        self._unanswered.append(self.run)
        self._start(self.run, label(dig(event.turn_attribution, "parent_turn_id")), at)

    def _start(self, run: Run, parent: str | None, at: ev.Instant) -> None:
        meta = self._meta
        folder = next((cwd for cwd in (self._context.cwd, meta.cwd) if isinstance(cwd, str)), None)
        place = git_project(folder)
        if self.is_child:
            # Its parent, its own subagents and its telemetry all know it by its thread.
            run.note(ev.Joined, "", at, alias=self.id, alias_operation=self.id)
        run.write(
            ev.Started,
            at,
            agent=(label(meta.agent_nickname) or label(meta.agent_role) or "subagent") if self.is_child else RUNTIME,
            parent=parent if self.is_child else None,
            unattended=meta.source == "exec",
            runtime=RUNTIME,
            project=place.project,
            worktree=place.worktree,
            branch=label(dig(meta.git, "branch")),
            versions={"adapter": VERSION, "runtime": label(meta.cli_version) or "unknown"},
        )
        if folder:
            self._batch.folders[self.operation, run.run] = folder

    def _prompt(self, at: ev.Instant) -> None:
        """Codex also begins turns by itself. Only a prompt shows that a person has seen the earlier ones."""
        self._prompted, self._answered = True, False
        for run in self._unanswered:
            if not run.in_turn and not self.is_child:
                run.close(at, ev.NEXT_PROMPT)
        self._unanswered = [run for run in self._unanswered if run.in_turn]

    def _end_turn(self, run: Run, event: Payload, at: ev.Instant) -> None:
        replied = self._answered or bool(event.last_agent_message)
        if event.type == "turn_aborted":
            run.end_turn(ev.Cancelled, at, _word(event.reason) or "interrupted")
        elif event.error:
            run.end_turn(ev.Failed, at, _error_name(dig(event.error, "codex_error_info")))
        elif self._error:
            run.end_turn(ev.Failed, at, self._error)
        elif self._prompted and not replied and not records.records_errors(self._meta):
            run.end_turn(ev.Failed, at, "ended_without_a_reply")
        else:
            run.end_turn(ev.ClaimedDone, at, None)
        if self._meta.source == "exec":
            run.close(at, "exit")

    def _count_tokens(self, event: Payload, at: ev.Instant) -> None:
        info = event.info
        # The same counts are written again with every update of the rate limits.
        if info is None or info.total_token_usage == self._total:
            return
        self._total = info.total_token_usage
        if self.run and info.last_token_usage and self._total and not self._itemises_usage:
            request = f"{self.id[:64]}:{sum(self._total.apart())}"
            self.run.count_usage(request, label(self._context.model), info.last_token_usage, at)

    def _item(self, item: Payload, at: ev.Instant) -> None:
        run = self.run if self.run and self.run.in_turn else None
        is_work = item.type in records.CALL_ITEMS or item.role == "assistant"
        if run is None:
            self._strays += _UNKNOWN_RECORDS_THAT_MAKE_A_FORMAT * is_work
        elif item.type in records.CALL_ITEMS:
            self._call(run, item, at)
        elif item.type in records.OUTPUT_ITEMS:
            self._output(run, item, at)
        elif item.type in records.HOSTED_CALL_ITEMS:
            # The provider runs these, and keeps their results.
            id = label(item.id) or f"{item.type}@{at:.3f}"
            run.open_call(id, item.type.removesuffix("_call"), item.action, at, can_prompt=False)
            run.finish_call(run.calls.pop(id), None, at)
        elif item.type in records.SPEECH_ITEMS:
            self._answered |= is_work
            run.show_life(at)
        elif item.type not in records.BOOKKEEPING_ITEMS:
            self._skip(item.type)

    def _call(self, run: Run, item: Payload, at: ev.Instant) -> None:
        id, tool = item.call_id or label(item.id), label(item.name) or item.type.removesuffix("_call")
        if id is None:
            return
        self._answered = False
        context = self._context
        asks_person = context.approval_policy != "never" and context.approvals_reviewer in (None, "user")
        given = next((value for value in (item.arguments, item.input, item.action) if value is not None), None)
        call = run.open_call(id, tool, given, at, can_prompt=asks_person and self._meta.source != "exec")
        if calls.waits_for_agents(tool, call.arguments):
            named = [name for name in calls.agents_named(call.arguments) if 0 < len(name) <= 64 and "/" not in name]
            own = [child for child, by in self.spawned.items() if by == run.run and child not in self.dismissed]
            run.wait_for_any(call, named or own, at)

    def _output(self, run: Run, item: Payload, at: ev.Instant) -> None:
        call = run.calls.pop(item.call_id or "", None)
        if call is None:
            return
        run.finish_call(call, item.output, at)
        if call.tool == "spawn_agent" and (child := label(calls.object_in(item.output).get("agent_id"))):
            self.spawned.setdefault(child, run.run)
        elif call.tool == "close_agent":
            self.dismissed |= dict.fromkeys(calls.agents_named(call.arguments), at)


def _word(value: object) -> str | None:
    """One of Codex's own codes. Free text could quote a prompt or a path."""
    return value if isinstance(value, str) and value.isidentifier() and len(value) <= 64 else None


def _error_name(info: object) -> str:
    name = _word(next(iter(info), None) if isinstance(info, dict) else info)
    return name if name and name != "other" else "error"
