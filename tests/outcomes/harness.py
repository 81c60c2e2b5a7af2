"""A server with a headway.toml, whose clock is the test's. The checks and probes are real."""

import os
import time

from msgspec.structs import replace

from headway.config import load
from tests.server.harness import SteppedServer
from tests.story import EPOCH, Story, seconds


class Contracted:
    def __init__(self, database, folder, toml, *, now=None):
        """By default the clock starts a minute back, so that a file which the test writes is from during the run."""
        self.folder, self.path = folder / "work", folder / "headway.toml"
        self.folder.mkdir(exist_ok=True)
        self.origin = now or time.time() - 60
        self.story, self._told = Story(), 0
        self.edit(toml)
        self.stepped = SteppedServer(database, self.origin, load(self.path), self.path)
        self._work()

    @property
    def contracts(self):
        return self.stepped.features.contracts

    @property
    def rounds(self):
        return self.contracts.claims.runner.rounds

    @property
    def folders(self):
        return self.stepped.pipeline.folders

    def edit(self, toml):
        draft = self.path.with_suffix(".new")
        draft.write_text(toml)
        os.replace(draft, self.path)

    def restart(self, at):
        self.stepped.restart(self.origin + seconds(at) - EPOCH, load(self.path))
        self._work()

    def tell(self, *, evaluate=True):
        """Deliver the story's new steps together, with the clock at the last of them at least."""
        events, self._told = self.story.events()[self._told :], len(self.story.rows)
        events = [replace(event, observed_at=event.observed_at - EPOCH + self.origin) for event in events]
        self.wait_until(max(event.observed_at for event in events) - self.origin)
        self.stepped.store(events)
        if evaluate:
            self._work()
        return self

    def wait_until(self, at):
        """Stay awake all the while."""
        end = self.origin + seconds(at)
        while self.stepped.now < end:
            due = self.contracts.tick(self.stepped.now)
            self.stepped.wait_until(min(max(due, self.stepped.now + 1), end) - EPOCH)
            self._work()
        return self

    def _work(self):
        self.stepped.work()
        self.contracts.tick(self.stepped.now)
        self.stepped.work()

    def take_result(self):
        """Wait for one check or probe to come back."""
        result = self.stepped.results.get(timeout=30)
        self.stepped.now += 0.01
        result(self.stepped.now)
        self._work()
        return self

    def finish_checks(self):
        while self.rounds:
            self.take_result()
        return self

    def verdicts(self):
        return self.stepped.verdicts()

    def record(self, run):
        [found] = self.stepped.runs(run=run)
        return found
