"""Turn one thread's records into events. The root thread is the operation.

Each prompt of the root thread is a run, with the turns that Codex then begins by itself. So are all the turns of a
subagent together. Only a thread's own records decide its steps, so the order in which rollouts are read changes
nothing.
"""

from headway.detection.commands import is_service
from headway.detection.fingerprint import Fingerprinter
from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder
from headway.runtimes.builder import Call, RunBuilder, WaitFields
from headway.runtimes.codex import ROLLOUT_SOURCE, RUNTIME, calls, prompt_wait, receipts, records, scripts
from headway.runtimes.codex.receipts import CallRecorder
from headway.runtimes.codex.records import Payload, Record, Tokens
from headway.runtimes.codex.subagents import Subagents
from headway.runtimes.tail import dig
from headway.runtimes.titles import ConversationTitles

# Setting up the sandbox is not counted in the time that a command is given.
LAUNCH_SLACK_S = 10.0

_ANSWERS = frozenset({"agent_message", "AgentMessage", "Plan", "exited_review_mode", "ExitedReviewMode"})
# With this many unknown records and no turn, the rollout is in a format that Headway does not know.
_MAX_UNKNOWN_RECORDS = 3


class Thread:
    def __init__(self, meta: Payload, began_at: ev.Instant, batch: BatchBuilder) -> None:
        self.id, self.operation = str(meta.id)[: ev.MAX_NAME], records.operation_of(meta)[: ev.MAX_NAME]
        self.is_child = records.parent_thread(meta) is not None
        self.is_review, self.is_unattended = records.is_review(meta), meta.source == "exec"
        self.run: RunBuilder | None = None
        self.open_turn: records.Turn | None = None
        """The turn whose end has not been recorded yet."""
        self.began_at = began_at
        self.first_prompt_at: ev.Instant | None = None
        self.subagents = Subagents()
        self._meta, self._context, self._batch = meta, Payload(), batch
        self._titles = ConversationTitles(batch)
        self._turns: set[str] = set()
        self._turn: str | None = None
        self._unseen: list[RunBuilder] = []
        """The runs that no later prompt has closed yet."""
        self._prompted = self._answered = False
        self._earlier: RunBuilder | None = None
        """The run that this turn continues, if it turns out that no person began it."""
        self._has_new_goal = self._has_notice = False
        self._reply = ""
        self._news_at: ev.Instant = began_at
        """When the model was last told something new, by a person or a subagent."""
        self._is_made_to_go_on = False
        self._error: str | None = None
        self._may_prompt: set[Call] = set()
        self._reported_ok: dict[Call, bool | None] = {}
        self._recorder = CallRecorder()
        self._total: Tokens | None = None
        self._has_usage_records = False
        self._unknown_records = 0

    @property
    def is_understood(self) -> bool:
        return bool(self._turns) or self._unknown_records < _MAX_UNKNOWN_RECORDS

    def handle(self, record: Record, at: ev.Instant) -> None:
        payload, run = record.payload, self.run
        if run:
            run.now = at
            self.infer_approval_prompt(at)
        if record.type == "event_msg":
            self._event(payload, at)
        elif record.type == "response_item":
            self._item(payload)
        elif record.type == "turn_context":
            self._context = payload
            if run and run.in_turn and isinstance(payload.cwd, str):
                run.receipt.move(folder=payload.cwd, is_start=True)
        elif record.type == "token_usage_record":
            self._has_usage_records = True
            self._usage(payload.response_id or f"{self.id[:64]}@{at:.3f}", payload.model, payload.usage)
        elif record.type == "compacted":
            if run and run.in_turn:
                run.mark(ev.Compacted)
        elif record.type != "session_meta" and record.type not in records.BOOKKEEPING_TYPES:
            self._skip(record.type)

    def infer_approval_prompt(self, now: ev.Instant) -> bool:
        """Note a wait on a person if one is likely, and return whether time alone may yet make it so.

        A rollout records no approval prompt. But a call that asked to leave the sandbox, and is still open after the
        time by which a running command returns, has not begun to run.
        """
        run = self.run
        if not (run and run.in_turn and run.calls) or (call := next(iter(run.calls.values()))) not in self._may_prompt:
            return False
        due = run.last_at + calls.returns_within_s(call.arguments, _script(call.tool, call.text)) + LAUNCH_SLACK_S
        if now >= due:
            run.wait(**_on_person(call, "probably an approval to leave the sandbox") | {"at": due, "note": True})
        return now < due

    def close_runs(self, prompted_at: ev.Instant) -> None:
        """Note that a person went on in a later rollout of the thread."""
        for run in () if self.is_child else self._unseen:
            run.close(at=prompted_at, note=True, after=run.last, reason=ev.NEXT_PROMPT)

    def _skip(self, kind: str) -> None:
        self._unknown_records += 1
        self._batch.skip(RUNTIME, kind)

    def _event(self, event: Payload, at: ev.Instant) -> None:
        item = event.item if event.type == "item_completed" and isinstance(event.item, dict) else None
        kind = str(item.get("type")) if item else event.type
        if kind in ("task_started", "turn_started"):
            self._begin_turn(event, at)
        elif kind == "token_count":
            self._token_count(event)
        elif kind in ("user_message", "UserMessage"):
            self._prompt(at)
            if self.run and self.run.in_turn:
                text = calls.text_of(item.get("content")) if item else event.message
                self._titles.add_prompt((self.operation, self.run.id), records.request_in(text))
        elif kind == "thread_name_updated":
            if event.thread_id in (None, self._meta.id):
                self._titles.set_title(event.thread_name)
        elif child := label(dig(item, "agent_thread_id") or event.new_thread_id or event.agent_thread_id):
            if self.run:
                self.subagents.on_activity(self.run, child, dig(item, "kind") or event.kind, is_item=bool(item))
        elif not (run := self.run):
            return
        elif not run.in_turn:
            # `codex exec` kills what is still running when it exits, and then reports its end.
            is_killed = kind == "CommandExecution" and calls.reported_success(item or event) is False
            if is_killed and self.is_unattended and not is_service(dig(item, "command")):
                run.close(at=run.last_at, note=True, after=run.last, reason=ev.LEFT_WORK)
        elif kind in receipts.REPORTS:
            call = run.calls.get(str(item.get("id") if item else event.call_id))
            if call:
                self._reported_ok[call] = calls.reported_success(item or event)
            self._recorder.on_report(run, item or event)
        elif kind in ("task_complete", "turn_complete", "turn_aborted"):
            # A review ends under another id than it began with.
            self.open_turn = None
            if event.turn_id in (None, self._turn):
                self._end_turn(run, event)
        elif kind in _ANSWERS:
            self._on_model_output(run)
            self._answered, self._error = True, None
            self._reply = calls.text_of(item.get("content") if item else event.message)
        elif kind == "error":
            self._error = _error_name(event.codex_error_info)
        elif call := run.calls.get(str(item.get("id") if item else event.call_id)):
            self._reported_ok[call] = calls.reported_success(item or event)

    def _begin_turn(self, event: Payload, at: ev.Instant) -> None:
        turn = event.turn_id or f"{self.id[:64]}@{at:.3f}"
        if turn in self._turns:
            return
        self._turns.add(turn)
        if records.is_copied_turn(self._meta, turn):
            return
        self._turn, self._prompted, self._answered, self._error = turn, False, False, None
        self.open_turn = records.Turn(at, is_first=len(self._turns) == 1, is_attributed=bool(event.turn_attribution))
        self._may_prompt, self._reported_ok, self._reply, self._is_made_to_go_on = set(), {}, "", False
        if self.run and self.is_child:
            self._news_at = at
            if self.run.calls:
                self.run.close(reason="next_turn")
            self.run.resume(alias=turn)
            return
        if self.run and self.run.in_turn:
            self.run.close(reason="process_ended")
        # A goal that a person has just set is a new task.
        self._earlier, self._has_new_goal = None if self._has_new_goal else self.run, False
        self._start_run(turn, label(dig(event.turn_attribution, "parent_turn_id")), at)
        if dig(event.turn_attribution, "turn_trigger") == "goal":
            self._on_program_message("goal")

    def _on_program_message(self, kind: records.ProgramMessage) -> None:
        """Apply a message with which Codex makes the model go on. A turn that begins with one continues the run."""
        run = self.run
        if not (run and run.in_turn):
            self._has_new_goal |= kind == "new_goal"
            return
        if kind == "hook":
            self._report_reply(run)
        elif kind == "goal":
            self._continue_earlier(run)
        self._is_made_to_go_on = kind in ("goal", "hook")
        if not self._is_made_to_go_on:
            self._news_at, self._has_notice = run.now, kind == "notice"

    def _on_model_output(self, run: RunBuilder) -> None:
        # A notice may come just before a prompt, so only now is it known to have begun the turn. It undoes no failure.
        if self._has_notice and self._earlier and isinstance(self._earlier.last, ev.ClaimedDone):
            self._continue_earlier(run)
        self._earlier, self._has_notice = None, False

    def _continue_earlier(self, run: RunBuilder) -> None:
        if self._earlier:
            run.continue_from(self._earlier)
            # They are one run now, which a prompt in the middle of this turn must not close.
            self._unseen = [each for each in self._unseen if each is not self._earlier]
        self._earlier = None

    def _report_reply(self, run: RunBuilder) -> None:
        run.replied(text=self._reply, answers=f"{self.id}@{self._news_at}")
        self._reply = ""

    def _start_run(self, turn: str, parent: str | None, at: ev.Instant) -> None:
        meta = self._meta
        run = self.run = RunBuilder(self._batch, source=ROLLOUT_SOURCE, operation=self.operation, run=turn)
        run.now = at
        self._unseen.append(run)
        folder = next((cwd for cwd in (self._context.cwd, meta.cwd) if isinstance(cwd, str)), None)
        if self.is_child:
            # Its parent, its own subagents and its telemetry all know it by its thread.
            run.join(alias=self.id, alias_operation=self.id)
            if folder:
                self._batch.folders[self.id, turn] = folder  # This marks it as followed under that name too.
        agent = (label(meta.agent_nickname) or label(meta.agent_role) or "subagent") if self.is_child else RUNTIME
        run.start(
            agent="review" if self.is_review else agent,
            id_fields={"agent": agent},
            parent=parent if self.is_child else None,
            unattended=self.is_unattended,
            folder=folder,
            branch=label(dig(meta.git, "branch")),
            version=meta.cli_version,
        )
        self._titles.add_prompt((self.operation, turn), None)
        run.receipt.begin()
        run.receipt.has_history = len(self._turns) > 1 or self.is_child or bool(meta.forked_from_id)

    def _prompt(self, at: ev.Instant) -> None:
        """Close the earlier runs. Codex also begins turns by itself, so only a prompt shows that a person saw them."""
        self._prompted, self._answered, self._earlier, self._is_made_to_go_on = True, False, None, False
        self._news_at, self.first_prompt_at = at, self.first_prompt_at or at
        for run in self._unseen:
            if not run.in_turn and not self.is_child:
                run.close(at=at, reason=ev.NEXT_PROMPT)
        self._unseen = [run for run in self._unseen if run.in_turn]

    def _end_turn(self, run: RunBuilder, event: Payload) -> None:
        self._on_model_output(run)
        replied = self._answered or bool(event.last_agent_message)
        if event.type == "turn_aborted":
            run.cancel(reason=_code(event.reason) or "interrupted")
        elif event.error:
            run.fail(reason=_error_name(dig(event.error, "codex_error_info")))
        elif self._error:
            run.fail(reason=self._error)
        elif self._prompted and not replied and not records.records_errors(self._meta):
            run.fail(reason="ended_without_a_reply")
        else:
            if isinstance(event.last_agent_message, str):
                self._reply = event.last_agent_message
                run.receipt.reply(text=self._reply)
            if self._is_made_to_go_on:
                self._report_reply(run)
            run.claim_done(reason=None)  # The empty reason is part of the stored id.
        if self.is_unattended:
            # Earlier versions do not record the end of a command that nobody polls.
            left_work = records.records_errors(self._meta) and self._recorder.has_unfinished_work
            run.close(reason=ev.LEFT_WORK if left_work else "exit", id_fields={"reason": "exit"})
            self._recorder.running.clear()

    def _token_count(self, event: Payload) -> None:
        info = event.info
        # The same counts are written again with every update of the rate limits.
        if info is None or info.total_token_usage == self._total:
            return
        self._total = info.total_token_usage
        if self._total and not self._has_usage_records:
            self._usage(f"{self.id[:64]}:{sum(self._total.disjoint())}", None, info.last_token_usage)

    def _usage(self, request: str, model: object, tokens: Tokens | None) -> None:
        if self.run and tokens:
            fresh, output, read, written = tokens.disjoint()
            self.run.usage(
                request=request,
                model=label(model or self._context.model),
                input_tokens=fresh,
                output_tokens=output,
                cache_read_tokens=read,
                cache_write_tokens=written,
                provider=label(self._meta.model_provider),
            )

    def _item(self, item: Payload) -> None:
        run = self.run
        is_work = item.type in records.CALL_ITEMS or item.role == "assistant"
        if item.type == "message" and not is_work and (kind := records.program_message(calls.text_of(item.content))):
            self._on_program_message(kind)
        elif item.type == "agent_message":
            self._on_program_message("notice")
        elif is_work and run and run.in_turn:
            self._on_model_output(run)
        if not (run and run.in_turn):
            self._unknown_records += _MAX_UNKNOWN_RECORDS * is_work
        elif item.type in records.CALL_ITEMS:
            self._call(run, item)
        elif item.type in records.OUTPUT_ITEMS:
            self._finish_call(run, item.call_id or "", item.output)
        elif item.type in records.HOSTED_CALL_ITEMS:
            # The provider runs these, and keeps their results.
            id = label(item.id) or f"{item.type}@{run.now:.3f}"
            _open_call(run, id, item.type.removesuffix("_call"), item.action, self._batch.environment.fingerprints)
            self._finish_call(run, id, None)
        elif item.type in records.MESSAGE_ITEMS:
            self._answered |= is_work
            if is_work:
                self._reply = calls.text_of(item.content)
                run.receipt.reply(text=self._reply)
            run.heartbeat()
        elif item.type not in records.BOOKKEEPING_ITEMS:
            self._skip(item.type)

    def _call(self, run: RunBuilder, item: Payload) -> None:
        id, tool = item.call_id or label(item.id), label(item.name) or item.type.removesuffix("_call")
        if id is None:
            return
        self._answered, self._reply = False, ""
        given = next((value for value in (item.arguments, item.input, item.action) if value is not None), None)
        call, context = _open_call(run, id, tool, given, self._batch.environment.fingerprints), self._context
        asks_person = context.approval_policy != "never" and context.approvals_reviewer in (None, "user")
        if asks_person and not self.is_unattended and calls.asks_to_escalate(call):
            self._may_prompt.add(call)
        if calls.waits_for_agents(tool, call.arguments):
            self.subagents.wait(run, call)

    def _finish_call(self, run: RunBuilder, id: str, output: object) -> None:
        if (call := run.calls.get(id)) is None:
            return
        self._may_prompt.discard(call)
        plain = calls.result_of(call.tool, call.arguments, output, self._reported_ok.pop(call, None))
        result = calls.refined(plain, call.tool, call.arguments, call.text, self._recorder.inner_results())
        id_fields: dict[str, object] = {}
        if result is not plain and output is not None:
            id_fields = {"ok": plain.ok, "failing_tests": plain.failing_tests, "polling": plain.polling}
            id_fields["output"] = self._batch.environment.fingerprints.of_output(plain.text)
        run.tool_finished(
            call=id,
            ok=result.ok,
            output=None if output is None else result.text,
            failing_tests=result.failing_tests,
            polling=result.polling,
            reads=calls.only_reads(call),
            id_fields=id_fields,
        )
        self._recorder.on_result(run.receipt, id, call, result)
        self.subagents.on_result(run, call, output)


def _open_call(run: RunBuilder, id: str, tool: str, given: object, fingerprints: Fingerprinter) -> Call:
    arguments = calls.object_in(given)
    essential, script = calls.essential_input(tool, arguments) or given, _script(tool, given)
    id_fields: dict[str, object] = {"timeout_s": calls.timeout_s(arguments)}
    if script and scripts.waits_first(script):
        # A fingerprint knows a pause only as a shell writes it.
        id_fields["input"], essential = fingerprints.of_input(essential), f"sleep 1; {script}"
    call = run.tool_started(
        call=id,
        tool=tool,
        input=arguments or given,
        compare_as=essential,
        timeout_s=calls.sleep_s(tool, arguments) or calls.timeout_s(arguments, script),
        id_fields=id_fields,
    )
    if question := calls.QUESTION_TOOLS.get(tool):
        run.wait(**_on_person(call, question))
    return call


def _script(tool: str, input: object) -> str:
    return input if tool in scripts.TOOLS and isinstance(input, str) else ""


def _on_person(call: Call, reason: str) -> WaitFields:
    return WaitFields(wait=prompt_wait(call.id), call=call.id, blocker="you", blocker_type="human", reason=reason)


def _code(value: object) -> str | None:
    """Return the value if it is one of Codex's own codes. Free text could quote a prompt or a path."""
    return value if isinstance(value, str) and value.isidentifier() and len(value) <= 64 else None


def _error_name(info: object) -> str:
    name = _code(next(iter(info), None) if isinstance(info, dict) else info)
    return name if name and name != "other" else "error"
