"""A desk whose clock is the test's."""

from headway.config import Config
from headway.server.downtime import BLIND_AFTER_S
from headway.server.evaluator import Evaluator
from headway.storage import queries
from headway.storage.event_log import Append
from tests.story import EPOCH, seconds, verdict_of


class Office:
    def __init__(self, database, now=EPOCH):
        self.database, self.now = database, now
        self.config = Config()
        self.desk = Evaluator(database, now, lambda: self.config)

    def restart(self, at):
        self.now = EPOCH + seconds(at)
        self.desk = Evaluator(self.database, self.now, lambda: self.config)
        self.work()

    def work(self):
        while due := self.desk.due(self.now):
            self.desk.judge(due, self.now)

    def wait_until(self, at):
        """Stay awake all the while."""
        end = EPOCH + seconds(at)
        self.desk.presence.present_at = self.now = max(end - BLIND_AFTER_S, self.now)
        self.wake_at(at)

    def wake_at(self, at):
        self.now = EPOCH + seconds(at)
        self.work()

    def hear(self, events):
        """Each event when it was observed."""
        for event in sorted(events, key=lambda event: event.observed_at):
            self.wait_until(max(event.observed_at, self.now) - EPOCH)
            self.desk.store([Append([event])])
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
