"""One wrapped run, from before its command starts until its verdict."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from threading import Event as Flag
from threading import Lock, Thread

from msgspec import Struct
from msgspec.structs import replace

from headway.client import home, inbox
from headway.config import Task
from headway.engine.judge import Judge
from headway.engine.report import assess
from headway.engine.run import RunState
from headway.model import events as ev
from headway.model.records import RunRecord
from headway.outcomes.check_runner import CheckRunner
from headway.outcomes.checks.run import files_before
from headway.outcomes.context import CheckReport
from headway.outcomes.probe_runner import ProbeRunner
from headway.outcomes.probes import ProbeReader
from headway.outcomes.refutation import refute, suspicion_of
from headway.outcomes.workspace.host import Host
from headway.outcomes.workspace.inspection import Inspection
from headway.runtimes.api import Environment
from headway.runtimes.processes import is_alive
from headway.wrapper import INBOX_VARIABLE, RUN_VARIABLE, emitting
from headway.wrapper.activity import Activity, Durations
from headway.wrapper.child import Child
from headway.wrapper.joining import Joiner
from headway.wrapper.journal import Journal
from headway.wrapper.plan import HEARTBEAT_S, Plan
from headway.wrapper.surroundings import Surroundings

POLL_S = 0.1
RETRY_POLL_S, RETRY_TIMEOUT_S = 1.0, 5.0
BASELINES_WITHIN_S = 2.0
NOT_FOUND, NOT_EXECUTABLE = 127, 126


class Outcome(Struct, frozen=True):
    record: RunRecord
    findings: dict[str, CheckReport]
    """By the check's name."""
    exit_code: int


class WrappedRun:
    def __init__(self, plan: Plan, warn: Callable[[str], None]) -> None:
        self._plan, self._warn = plan, warn
        self._key = plan.started.operation, plan.started.run
        self._window_s = plan.started.window_s or ev.DEFAULT_WINDOW_S
        self._child = Child()
        self._emitted: list[ev.Event] = []
        self._command_ended = Flag()
        self._reports: dict[str, CheckReport] = {}
        self._probe_problems: set[tuple[str, str]] = set()
        hash_key = home.key_or_temporary(home.data_folder())
        self._journal = Journal(plan.started, warn)
        self._environment = Environment(key=hash_key, is_alive=is_alive)
        self._joiner = Joiner(plan.started, self._environment)
        host = Host(Path(home.data_folder()), hash_key)
        self._surroundings = Surroundings(plan, host, hash_key, self._joiner, self._child.interrupted)
        self._runners_lock = Lock()
        self._checks = CheckRunner(self._journal.add, self._with_runners)
        self._probes = ProbeRunner(self._journal.add, self._with_runners, self._warn_of_probe, hash_key)

    def run(self, argv: Sequence[str]) -> Outcome:
        with self._child.passing_signals():
            try:
                code = self._attempt(argv)
                if self._is_retried():
                    self._command_ended.clear()
                    self._journal.add([self._journal.make(ev.Resumed, after=self._journal.events[-1])])
                    code = self._attempt(argv)
            finally:
                self._journal.close()
        record = self._judge()
        return Outcome(record, self._reports, self._exit_code(code, record))

    def _attempt(self, argv: Sequence[str]) -> int:
        self._reports = {}
        self._surroundings.before_command()
        code = self._run_command(argv)
        self._surroundings.after_command(only_waited=self._child.only_waited)
        if claim := self._end(code):
            self._test_closing_claims()
            inspection = self._check(claim, argv)
            is_shared = any(report.cause == "shared_workspace" for report in self._reports.values())
            if is_shared and self._surroundings.wait_for_quiet(inspection):
                self._check(claim, argv)
        return code

    def _check(self, claim: ev.ClaimedDone, argv: Sequence[str]) -> Inspection:
        """Run the checks that have no result yet, or none but that the workspace was shared."""
        judge, run = self._judged()
        checks, inspection = self._surroundings.checks(run, judge, argv)
        settled = [name for name, report in self._reports.items() if report.cause != "shared_workspace"]
        if checks := [(check, context) for check, context in checks if check.title not in settled]:
            with self._runners_lock:
                round = self._checks.start(claim, checks)
            # A signal that lands on another thread does not wake this one, the only one that can handle it.
            while not round.done.done():
                with suppress(TimeoutError):
                    round.done.result(POLL_S)
            self._reports |= round.reports
        return inspection

    def _test_closing_claims(self) -> None:
        judge, run = self._judged()
        suspicion = suspicion_of(run, judge, self._joiner.folders, judge.clock)
        if suspicion and (refutation := refute(suspicion, self._environment.fingerprints, time.time())):
            self._journal.add([replace(refutation, source=ev.WRAPPER)])

    def _with_runners(self, work: Callable[[ev.Instant], None]) -> None:
        with self._runners_lock:
            work(time.time())

    def _is_retried(self) -> bool:
        """Return whether a retry is approved. Wait only for as long as the server says that one is proposed."""
        task = self._plan.task
        if not (task and task.recovery.safe_to_repeat) or self._judge().state not in ("failed", "false_success"):
            return False
        self._journal.flush()
        folder, has_said = home.data_folder(), False
        while not self._child.interrupted.is_set():
            response = inbox.fetch(folder, "wrapper", [self._key], RETRY_TIMEOUT_S)
            if response and response.messages:
                inbox.acknowledge(folder, response.messages[0])
                self._warn("a retry is approved, and the command runs once more")
                return True
            if not (response and response.hold):
                return False
            if not has_said:
                has_said = True
                self._warn("a retry is proposed; waiting for `headway recover approve` or `reject`")
            self._child.interrupted.wait(RETRY_POLL_S)
        return False

    def _exit_code(self, code: int, record: RunRecord) -> int:
        if code := code or -self._child.interrupted_by:
            return code if code > 0 else 128 - code
        return 0 if record.state in ("verified", "unverified") else 1

    def _run_command(self, argv: Sequence[str]) -> int:
        job = self._plan.started.job or "\0".join([str(self._plan.task_context.folder), *argv])
        durations = Durations(Path(home.data_folder()), self._environment.fingerprints.of_name(job))
        with self._inbox() as emitted, self._watching(durations.longest_s):
            began_at = time.monotonic()
            try:
                code = self._child.run(
                    argv, {**os.environ, RUN_VARIABLE: self._plan.started.run, INBOX_VARIABLE: emitted}
                )
            except OSError as error:
                self._warn(f"cannot run {argv[0]}: {error.strerror}")
                return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
            if code == 0:
                durations.add(time.monotonic() - began_at)
            return code

    @contextmanager
    def _inbox(self) -> Iterator[str]:
        """Yield the file in which `headway emit` leaves copies of its events, and read them afterwards."""
        with ExitStack() as cleanup:
            name = ""
            # A full or read-only disk is no reason to hold up the job.
            with suppress(OSError):
                name = cleanup.enter_context(NamedTemporaryFile(prefix="headway-", suffix=".jsonl")).name
            yield name
            self._emitted += emitting.emitted(Path(name)) if name else ()
            with suppress(FileNotFoundError):
                cleanup.close()

    @contextmanager
    def _watching(self, longest_s: float | None) -> Iterator[None]:
        """Send heartbeats, read probes and follow runtimes' logs while the command runs."""
        jobs = (partial(self._send_heartbeats, longest_s), self._tick_probes, self._join_runtimes)
        threads = [Thread(target=job, name="headway-watch", daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        if (task := self._plan.task) and task.progress:
            context = replace(self._plan.task_context, cancelled=Flag())
            context = replace(context, before=files_before(task.progress, context))
            with self._runners_lock:
                watch = self._probes.start(task.name, self._key, task, context, self._window_s)
            watch.has_baselines.wait(BASELINES_WITHIN_S)
        try:
            yield
        finally:
            self._command_ended.set()
            with self._runners_lock:
                self._probes.stop_all()
            for thread in threads:
                thread.join()

    def _send_heartbeats(self, longest_s: float | None) -> None:
        # A heartbeat must fall within any window, or a short one would read as silence.
        activity = Activity(self._plan.checks)
        activity.is_busy(None)
        while not self._command_ended.wait(max(min(HEARTBEAT_S, self._window_s / 3), POLL_S)):
            busy = activity.is_busy(self._child.pid)
            self._journal.add([self._journal.make(ev.Heartbeat, busy=busy, longest_s=longest_s if busy else None)])

    def _tick_probes(self) -> None:
        while not self._command_ended.wait(POLL_S):
            self._with_runners(self._probes.tick)

    def _warn_of_probe(self, task: Task, reader: ProbeReader) -> None:
        if reader.problem and (problem := (reader.probe.title, reader.problem)) not in self._probe_problems:
            self._probe_problems.add(problem)
            self._warn(f"the probe {reader.probe.title} gave no reading: {reader.problem}")

    def _join_runtimes(self) -> None:
        try:
            while not self._command_ended.wait(POLL_S):
                self._journal.add(self._joiner.look(time.time()))
            self._journal.add(self._joiner.look(time.time(), last=True))
        except Exception as error:
            self._warn(f"the runtime's own log could not be followed ({type(error).__name__})")

    def _end(self, code: int) -> ev.ClaimedDone | None:
        """Record how the command ended, and return its claim if it made one. Exit code 0 is no more than a claim."""
        make = self._journal.make
        end: ev.Event
        if code in (-signal.SIGINT, 128 + signal.SIGINT):
            end = make(ev.Cancelled, reason="interrupted")
        elif code:
            end = make(ev.Failed, reason=f"exit code {code}" if code > 0 else f"signal {-code}")
        else:
            end = make(ev.ClaimedDone, reason="exit code 0")
            # A server may not have read the runtime's log yet, and must not verify in the meantime.
            if self._judge(end).state == "failed":
                end = make(ev.Failed, reason="it reported a failure, and then exited with 0")
        self._journal.add([end, make(ev.Closed, after=end, reason="exit")])
        return end if isinstance(end, ev.ClaimedDone) else None

    def _judge(self, *more: ev.Event) -> RunRecord:
        judge, run = self._judged(*more)
        return assess(judge, run).as_of(judge.clock)

    def _judged(self, *more: ev.Event) -> tuple[Judge, RunState]:
        events = [*self._journal.events, *self._joiner.events, *self._emitted, *more]
        now = max(time.time(), *(event.observed_at for event in events))
        judge = Judge()
        judge.advance(events, now)
        return judge, judge.runs[judge.aliases.true_name(*self._key)]
