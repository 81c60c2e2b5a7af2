"""Keep a task's progress probes looking for as long as its run is at work."""

import heapq
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from math import inf

from headway.engine.run import FORGOTTEN_AFTER_S, RunState
from headway.model.events import Instant
from headway.outcomes.binding import Binding
from headway.outcomes.check_runner import OnDesk
from headway.outcomes.probes import ProbeReader, Reading
from headway.server.evaluator import Evaluator
from headway.storage.event_log import Append

LOOKS_AT_ONCE = 64


class _Watch:
    def __init__(self, run: RunState, binding: Binding) -> None:
        self.key, self.binding = run.key, binding
        self.site = binding.site(run.summary.began_at)
        self.evidence_at = run.summary.evidence_at


class ProbeRunner:
    """All but the looking is on the desk's thread."""

    def __init__(self, desk: Evaluator, key: bytes, on_desk: OnDesk) -> None:
        self.watches: dict[str, _Watch] = {}
        """By the id of the run's contract."""
        self._desk, self._key, self._on_desk = desk, key, on_desk
        self._due: list[tuple[Instant, int, _Watch, ProbeReader]] = []
        self._numbers = count()
        self._lookers = ThreadPoolExecutor(LOOKS_AT_ONCE, "headway-probe")
        self._problems: dict[tuple[str, str], str] = {}

    @property
    def next_due(self) -> Instant:
        return self._due[0][0] if self._due else inf

    def hear(self, run: RunState, binding: Binding, now: Instant) -> None:
        summary = run.summary
        is_over = summary.claim or summary.ending or summary.proof or run.verdict.state == "unreachable"
        for watch in filter(None, map(self.watches.get, binding.contracts)):
            watch.evidence_at = summary.evidence_at
            if is_over or (watch.key, watch.binding.folder) != (run.key, binding.folder):
                self._stop(watch)
        if not (binding.is_ours and binding.task.progress) or binding.contracts[0] in self.watches:
            return
        if not is_over and now - summary.evidence_at < FORGOTTEN_AFTER_S:
            watch = self.watches[binding.contracts[0]] = _Watch(run, binding)
            for probe in binding.task.progress:
                self._lookers.submit(self._look, watch, ProbeReader(probe, watch.site, summary.window_s, self._key))

    def tick(self, now: Instant) -> None:
        while self.next_due <= now:
            _, _, watch, gauge = heapq.heappop(self._due)
            if now - watch.evidence_at >= FORGOTTEN_AFTER_S:
                self._stop(watch)
            if not watch.site.called_off.is_set():
                self._lookers.submit(self._look, watch, gauge)

    def stop_all(self) -> None:
        for watch in list(self.watches.values()):
            self._stop(watch)
        self._lookers.shutdown(wait=False, cancel_futures=True)

    def _stop(self, watch: _Watch) -> None:
        watch.site.called_off.set()
        if self.watches.get(contract := watch.binding.contracts[0]) is watch:
            del self.watches[contract]

    def _look(self, watch: _Watch, gauge: ProbeReader) -> None:
        reading = gauge.read()
        if not watch.site.called_off.is_set():
            self._on_desk(partial(self._record, watch, gauge, reading))

    def _record(self, watch: _Watch, gauge: ProbeReader, reading: Reading | None, now: Instant) -> None:
        if watch.site.called_off.is_set():
            return
        if reading:
            operation, run = watch.key
            event = gauge.as_evidence(reading, operation=operation, run=run, id=f"probe:{os.urandom(8).hex()}", at=now)
            self._desk.store([Append([event], derived=True)])
        heapq.heappush(self._due, (now + gauge.pause_s, next(self._numbers), watch, gauge))
        self._note_trouble(watch.binding.task.name, gauge)

    def _note_trouble(self, task: str, gauge: ProbeReader) -> None:
        """A probe that cannot see makes a healthy run look stuck, so `headway doctor` must say so."""
        with suppress(KeyError, ValueError):
            self._desk.problems.remove(self._problems.pop((task, gauge.probe.title)))
        if gauge.trouble:
            problem = f"the probe {gauge.probe.title!r} of the task {task!r} gives no reading: {gauge.trouble}"
            self._problems[task, gauge.probe.title] = problem
            self._desk.problems.append(problem)
