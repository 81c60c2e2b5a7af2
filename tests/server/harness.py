"""The server's pipeline and features, on the test's thread and with the test's clock."""

from queue import SimpleQueue

from headway.config import Config
from headway.server.app import Features
from headway.server.config_history import ConfigHistory
from headway.server.diagnostics import Diagnostics
from headway.server.downtime import BLIND_AFTER_S
from headway.server.pipeline import Pipeline
from headway.storage import queries
from headway.storage.event_log import Append
from tests.story import EPOCH, seconds, verdict_of


class SteppedServer:
    def __init__(self, database, now=EPOCH, config=None, config_path=None, *, leads=True, data=None, key=b"key"):
        self._data, self._key = data, key
        self.database, self.now, self._config_path, self._leads = database, now, config_path, leads
        self._start(config or Config())

    def _start(self, config):
        self.diagnostics, self.results = Diagnostics(), SimpleQueue()
        configs = ConfigHistory(config, self._config_path, self.diagnostics)
        self.pipeline = Pipeline(self.database, configs, self.diagnostics, self.now)
        self.evaluator, self.features = (
            self.pipeline.evaluator,
            Features(self.pipeline, self.results.put, self._key, self._data),
        )
        if self._leads:
            self.features.contracts.take_lead(self.now)

    @property
    def config(self):
        return self.pipeline.configs.latest

    @config.setter
    def config(self, config):
        """Change what incidents and recoveries go by. Runs are still bound by the configuration of the start."""
        self.pipeline.configs.latest = config

    @property
    def problems(self):
        return self.diagnostics.messages()

    def restart(self, at, config=None):
        self.features.contracts.stop()
        self.now = EPOCH + seconds(at)
        self._start(config or self.config)
        self.work()

    def store(self, events, *, derived=False):
        return self.pipeline.ingestor.append([Append(events, derived)])

    def work(self):
        self.evaluator.tick(self.now)
        while due := self.evaluator.due(self.now):
            self.evaluator.evaluate(due, self.now)

    def wait_until(self, at):
        """Stay awake all the while."""
        end = EPOCH + seconds(at)
        self.pipeline.downtime.ticked_at = self.now = max(end - BLIND_AFTER_S, self.now)
        self.wake_at(at)

    def wake_at(self, at):
        self.now = EPOCH + seconds(at)
        self.work()

    def receive(self, events):
        """Each event when it was observed."""
        for event in sorted(events, key=lambda event: event.observed_at):
            self.wait_until(max(event.observed_at, self.now) - EPOCH)
            self.store([event])
            self.work()

    def query(self, read, *arguments):
        with self.database.transaction() as connection:
            return read(connection, *arguments)

    def runs(self, **wanted):
        return self.query(queries.find_runs, queries.Filter(**wanted), self.now, 10_000).runs

    def verdicts(self):
        return {run.run: verdict_of(run) for run in self.runs()}

    def needing_attention(self):
        return sorted(run.run for run in self.runs(attention=True))

    @property
    def stats(self):
        return self.query(queries.stats)
