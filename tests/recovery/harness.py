"""A server in which recoveries are approved and taken."""

import tomllib

from headway.config import Config
from headway.config.loading import convert
from headway.incidents import repository
from headway.notify import outbox
from headway.notify.queue import next_message
from headway.outcomes.checks.run import attempt
from headway.recovery import repository as recoveries
from tests.server.harness import SteppedServer
from tests.story import EPOCH, Story, seconds

CHANNEL = '[[notify]]\nname = "team"\nwebhook = "http://127.0.0.1:9/"\n'
SDK, HOOK = "sdk", "claude-code/hook"


class OneSourceStory(Story):
    """A story whose runs all write as one source."""

    def __init__(self, operation="op", source=SDK):
        super().__init__(operation)
        self.source = source

    def event(self, kind, run=None, **fields):
        return super().event(kind, run, **{"source": self.source} | fields)

    def repeats(self, *arguments, every="5s", **fields):
        """Each call lasts until the next: with pauses between them, the SDK's calls would be a poll."""
        return super().repeats(*arguments, every=every, elapsed_s=seconds(every), **fields)


class RecoveryServer(SteppedServer):
    def __init__(self, database, now=EPOCH):
        super().__init__(database, now)
        self._heard = {}
        self.configure()

    def configure(self, toml=""):
        self.config = convert(tomllib.loads(f"{toml}\n{CHANNEL}"), Config)

    def task(self, terms, more=""):
        self.configure(f'[[task]]\nname = "work"\nmatch = {{ agent = "*" }}\n{more}\n[task.recovery]\n{terms}')

    def follow(self, story):
        """Hear the steps that are new."""
        events, self._heard[story] = story.events()[self._heard.get(story, 0) :], len(story.rows)
        self.receive(events)

    def work(self):
        super().work()
        self.dispatcher.apply_deadlines(self.now)
        for key, checks in self.dispatcher.input_checks(self.now).items():
            inputs = {wait: attempt(*each).result == "passed" for wait, each in checks.items()}
            self.dispatcher.propose_release(key, inputs, self.now)

    @property
    def dispatcher(self):
        return self.features.dispatcher

    @property
    def recoveries(self):
        return self.query(lambda connection: recoveries.find_recoveries(connection, limit=1000))[::-1]

    @property
    def recovery(self):
        [only] = self.recoveries
        return only

    @property
    def incident(self):
        return self.query(repository.get_incident, self.recovery.incident)

    def approve(self, id=1, message=None):
        return self.dispatcher.approve(id, "ana", message, self.now)

    def take(self, run, via="inbox", *, operation="op", confirm=True):
        self.dispatcher.evaluate(operation, self.now)
        taken = self.dispatcher.take((operation, run), via, self.now)
        for each in taken if confirm else ():
            self.dispatcher.finish(each.id, "taken", "it took it", self.now)
        return taken

    def messages(self):
        """Send the messages that are due, and return them."""
        sent = []
        while taken := self.query(next_message, self.config.channels[0], None, self.now):
            self.query(outbox.mark_sent, taken[1], self.now)
            sent.append(taken[0])
        return sent

    def setbacks(self):
        return [alert.setback for message in self.messages() for alert in message.alerts if alert.setback]
