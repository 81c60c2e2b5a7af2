"""A server with a headway.toml, whose clock is the test's. The checks and probes are real."""

import os
import time

from msgspec.structs import replace

from headway.config import load
from tests.server.harness import Office
from tests.story import EPOCH, Story, seconds


class Contracted:
    def __init__(self, database, folder, toml, *, now=None):
        """By default the clock starts a minute back, so that a file which the test writes is from during the run."""
        self.folder, self.path = folder / "work", folder / "headway.toml"
        self.folder.mkdir(exist_ok=True)
        self.origin = now or time.time() - 60
        self.story, self._told = Story(), 0
        self.edit(toml)
        self.office = Office(database, self.origin, load(self.path), self.path)
        self._work()

    @property
    def contracts(self):
        return self.office.features.contracts

    @property
    def rounds(self):
        return self.contracts.claims.runner.rounds

    @property
    def folders(self):
        return self.office.pipeline.folders

    def edit(self, toml):
        draft = self.path.with_suffix(".new")
        draft.write_text(toml)
        os.replace(draft, self.path)

    def restart(self, at):
        self.office.restart(self.origin + seconds(at) - EPOCH, load(self.path))
        self._work()

    def tell(self):
        """Deliver the story's new steps together, with the clock at the last of them at least."""
        events, self._told = self.story.events()[self._told :], len(self.story.rows)
        events = [replace(event, observed_at=event.observed_at - EPOCH + self.origin) for event in events]
        self.wait_until(max(event.observed_at for event in events) - self.origin)
        self.office.store(events)
        self._work()
        return self

    def wait_until(self, at):
        """Stay awake all the while."""
        end = self.origin + seconds(at)
        while self.office.now < end:
            due = self.contracts.tick(self.office.now)
            self.office.wait_until(min(max(due, self.office.now + 1), end) - EPOCH)
            self._work()
        return self

    def _work(self):
        self.office.work()
        self.contracts.tick(self.office.now)
        self.office.work()

    def take_result(self):
        """Wait for one check or probe to come back."""
        result = self.office.results.get(timeout=30)
        self.office.now += 0.01
        result(self.office.now)
        self._work()
        return self

    def finish_checks(self):
        while self.rounds:
            self.take_result()
        return self

    def verdicts(self):
        return self.office.verdicts()

    def record(self, run):
        [found] = self.office.runs(run=run)
        return found
