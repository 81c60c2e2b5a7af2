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
from threading import Thread

from msgspec import Struct
from msgspec.structs import replace

from headway.client import home
from headway.config.checks import Check, asks_a_person
from headway.engine.judge import Judge
from headway.engine.report import assess
from headway.model import events as ev
from headway.model.records import RunRecord
from headway.outcomes.checks.run import as_evidence, files_before, start_checks
from headway.outcomes.context import CheckContext, Finding
from headway.outcomes.probes import ProbeReader
from headway.runtimes.api import Environment
from headway.runtimes.processes import is_alive
from headway.wrapper import INBOX_VARIABLE, RUN_VARIABLE, emitting, retrying
from headway.wrapper.child import Child
from headway.wrapper.joining import Joiner
from headway.wrapper.journal import Journal
from headway.wrapper.plan import HEARTBEAT_S, Plan

LOOK_FOR_RUNTIMES_EVERY_S = 0.1
FIRST_READINGS_WITHIN_S = 2.0
NOT_FOUND, NOT_EXECUTABLE = 127, 126


class Outcome(Struct, frozen=True):
    record: RunRecord
    findings: dict[str, Finding]
    """By the check's name."""
    exit_code: int


class WrappedRun:
    def __init__(self, plan: Plan, warn: Callable[[str], None]) -> None:
        self._plan, self._warn = plan, warn
        self._child = Child()
        self._key = _key()
        self._emitted: list[ev.Event] = []
        self._command_ended = Flag()
        self._findings: dict[str, Finding] = {}
        self._journal = Journal(plan.started, warn)
        self._joiner = Joiner(plan.started, Environment(key=self._key, is_alive=is_alive))

    def run(self, argv: Sequence[str]) -> Outcome:
        with self._child.passing_signals():
            try:
                code = self._attempt(argv)
                if self._is_retried():
                    self._command_ended.clear()
                    self._findings.clear()
                    self._journal.add([self._journal.make(ev.Resumed, after=self._journal.events[-1])])
                    code = self._attempt(argv)
            finally:
                self._journal.close()
        record = self._judge()
        return Outcome(record, self._findings, self._exit_code(code, record))

    def _attempt(self, argv: Sequence[str]) -> int:
        checks = self._checks()
        code = self._run_command(argv)
        if claim := self._end(code):
            self._check(checks, claim)
        return code

    def _is_retried(self) -> bool:
        task = self._plan.task
        if not (task and task.recovery.safe_to_repeat) or self._judge().state not in ("failed", "false_success"):
            return False
        self._journal.flush()
        return retrying.is_approved(self._plan.started, self._child.interrupted, self._warn)

    def _exit_code(self, code: int, record: RunRecord) -> int:
        if code := code or -self._child.interrupted_by:
            return code if code > 0 else 128 - code
        return 0 if record.state in ("verified", "unverified") else 1

    def _site(self, folder: Path | None) -> CheckContext:
        return CheckContext(folder=folder, began_at=self._plan.started.observed_at, called_off=self._child.interrupted)

    def _checks(self) -> list[tuple[Check, CheckContext]]:
        """Each with the files that it names as they are before the command."""
        plan = self._plan
        placed = [(check, plan.task_folder) for check in (plan.task.checks if plan.task else ())]
        placed += [(check, plan.folder) for check in plan.expected.values()]
        sites = [(check, self._site(folder)) for check, folder in placed if not asks_a_person(check)]
        return [(check, replace(site, before=files_before([check], site))) for check, site in sites]

    def _run_command(self, argv: Sequence[str]) -> int:
        with self._inbox() as inbox, self._watching():
            try:
                return self._child.run(
                    argv, {**os.environ, RUN_VARIABLE: self._plan.started.run, INBOX_VARIABLE: inbox}
                )
            except OSError as error:
                self._warn(f"cannot run {argv[0]}: {error.strerror}")
                return NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE

    @contextmanager
    def _inbox(self) -> Iterator[str]:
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
    def _watching(self) -> Iterator[None]:
        plan, first_readings = self._plan, []
        site = replace(self._site(plan.task_folder), called_off=self._command_ended)
        jobs: list[Callable[[], None]] = [self._beat, self._join_runtimes]
        for probe in plan.task.progress if plan.task else ():
            watched = replace(site, before=files_before([probe], site))
            gauge = ProbeReader(probe, watched, plan.started.window_s or ev.DEFAULT_WINDOW_S, self._key)
            first_readings.append(Flag())
            jobs.append(partial(self._probe, gauge, first_readings[-1]))
        threads = [Thread(target=job, name="headway-watch", daemon=True) for job in jobs]
        for thread in threads:
            thread.start()
        until = time.monotonic() + FIRST_READINGS_WITHIN_S
        for taken in first_readings:
            taken.wait(max(until - time.monotonic(), 0))
        try:
            yield
        finally:
            self._command_ended.set()
            for thread in threads:
                thread.join()

    def _beat(self) -> None:
        # A heartbeat must fall within any window, or a short one would read as silence.
        pause = min(HEARTBEAT_S, (self._plan.started.window_s or ev.DEFAULT_WINDOW_S) / 3)
        while not self._command_ended.wait(max(pause, 0.1)):
            self._journal.add([self._journal.make(ev.Heartbeat)])

    def _join_runtimes(self) -> None:
        try:
            while not self._command_ended.wait(LOOK_FOR_RUNTIMES_EVERY_S):
                self._journal.add(self._joiner.look(time.time()))
            self._journal.add(self._joiner.look(time.time(), last=True))
        except Exception as error:
            self._warn(f"the runtime's own log could not be followed ({type(error).__name__})")

    def _probe(self, gauge: ProbeReader, has_read: Flag) -> None:
        own, told = self._plan.started, set()
        while not self._command_ended.is_set():
            if reading := gauge.read():
                id, now = self._journal.next_id(), time.time()
                self._journal.add([gauge.as_evidence(reading, operation=own.operation, run=own.run, id=id, at=now)])
            elif gauge.trouble and gauge.trouble not in told and not self._command_ended.is_set():
                told.add(gauge.trouble)
                self._warn(f"the probe {gauge.probe.title} gave no reading: {gauge.trouble}")
            has_read.set()
            self._command_ended.wait(gauge.pause_s)

    def _end(self, code: int) -> ev.ClaimedDone | None:
        """Exit code 0 is a claim, and no more than that."""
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

    def _check(self, checks: list[tuple[Check, CheckContext]], claim: ev.ClaimedDone) -> None:
        def report(check: Check, finding: Finding) -> None:
            self._findings[check.title] = finding
            self._journal.add([as_evidence(check, finding, claim, id=self._journal.next_id(), at=time.time())])

        for thread in start_checks(checks, report):
            thread.join()

    def _judge(self, *more: ev.Event) -> RunRecord:
        events = [*self._journal.events, *self._joiner.events, *self._emitted, *more]
        now = max(time.time(), *(event.observed_at for event in events))
        judge, own = Judge(), self._plan.started
        judge.advance(events, now)
        return assess(judge, judge.runs[judge.aliases.true_name(own.operation, own.run)]).as_of(now)


def _key() -> bytes:
    try:
        return home.key(home.data_folder())
    except OSError:
        return os.urandom(32)
