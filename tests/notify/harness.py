"""A server whose alerts go through its queue, on the test's clock, to channels that only record them."""

from collections import defaultdict

from headway.incidents import repository
from headway.incidents.dismissal import dismiss_whole
from headway.model.time import as_datetime
from headway.notify.channels import Undelivered
from headway.notify.queue import AlertQueue
from tests.recovery.harness import RecoveryServer
from tests.story import EPOCH, seconds

LINK = "http://headway"


class AlertServer(RecoveryServer):
    def __init__(self, database, now=EPOCH):
        self.is_down, self.refuses = False, lambda channel, message: False
        self.inboxes = defaultdict(list)
        super().__init__(database, now)

    def _start(self, config):
        super()._start(config)
        self.queue = AlertQueue(self.pipeline)

    def send(self):
        """Try what is due, as the sender's job does. Return the messages that arrived."""
        arrived = []
        for channel in self.queue.channels_due(self.now):
            while taken := self.queue.take(channel, LINK, self.now):
                fails = self.is_down or self.refuses(channel, taken[0])
                self.queue.finish(channel, taken, Undelivered() if fails else None, self.now)
                if not fails:
                    arrived.append(taken[0])
                    self.inboxes[channel.name or channel.webhook].append(taken[0].title)
        return arrived

    def told(self, at=None):
        if at is not None:
            self.wait_until(at)
        return self.send()

    def titles(self, at=None):
        return [message.title for message in self.told(at)]

    def hear(self, *stories):
        """Follow the stories' new steps, and return the titles that are sent at once."""
        for story in stories:
            self.follow(story)
        return self.titles()

    def unheard(self, story):
        """Return the story's new steps, for the test to store as a backlog or a batch."""
        events, self._heard[story] = story.events()[self._heard.get(story, 0) :], len(story.rows)
        return events

    @property
    def incidents(self):
        return self.query(lambda connection: repository.find_incidents(connection, limit=10_000))[::-1]

    def acknowledge(self, id=1):
        self._amend(id, acknowledged_at=as_datetime(self.now))

    def snooze(self, length, id=1):
        self._amend(id, snoozed_until=as_datetime(self.now + seconds(length)), acknowledged_at=None)

    def dismiss(self, id=1):
        """Dismiss an incident as the API does, and return the number of events that this stored."""
        return len(dismiss_whole(self.pipeline, self.features.incidents, id, "ana", self.now).runs)

    def _amend(self, id, **changes):
        with self.database.transaction() as connection:
            self.features.incidents.amend(connection, id, **changes)

    @property
    def elapsed(self):
        return self.now - EPOCH
