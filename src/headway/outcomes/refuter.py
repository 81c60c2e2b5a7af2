"""Have the server test each suspicious claim once, off the writer's thread."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from headway.detection.fingerprint import Fingerprinter
from headway.engine.judge import Judge
from headway.engine.run import RunState
from headway.model.events import ClaimRefuted, Instant
from headway.outcomes.context import CallSoon
from headway.outcomes.refutation import Suspicion, refute, suspicion_of
from headway.server.pipeline import Pipeline

REPOSITORIES_READ_AT_ONCE = 4
SUSPICIONS_REMEMBERED = 1000


class Refuter:
    def __init__(self, pipeline: Pipeline, call_soon: CallSoon, hash_key: bytes) -> None:
        self.testing: set[Suspicion] = set()
        self._pipeline, self._call_soon, self._fingerprints = pipeline, call_soon, Fingerprinter(hash_key)
        self._unrefuted: dict[Suspicion, None] = {}
        self._threads = ThreadPoolExecutor(REPOSITORIES_READ_AT_ONCE, "headway-claim")

    def on_verdict(self, run: RunState, judge: Judge, now: Instant) -> bool:
        """Start testing the run's claim if it is suspicious, and return whether a test is under way."""
        suspicion = suspicion_of(run, judge, self._pipeline.folders, now)
        if suspicion is None or suspicion in self._unrefuted:
            return False
        if suspicion not in self.testing:
            self.testing.add(suspicion)
            self._threads.submit(self._test, suspicion, now)
        return True

    def _test(self, suspicion: Suspicion, now: Instant) -> None:
        self._call_soon(partial(self._on_result, suspicion, refute(suspicion, self._fingerprints, now)))

    def _on_result(self, suspicion: Suspicion, refutation: ClaimRefuted | None, now: Instant) -> None:
        if not (refutation and self._pipeline.ingestor.record([refutation])):
            self._unrefuted[suspicion] = None
            if len(self._unrefuted) > SUSPICIONS_REMEMBERED:
                del self._unrefuted[next(iter(self._unrefuted))]
            # The run's checks have waited for this.
            self._pipeline.evaluator.invalidate([suspicion.claim.operation])
        self.testing.discard(suspicion)
