"""Choose each channel's next message from the outbox, and record how its sending went, on the writer's thread.

All that is due about one incident goes into one message, written as the incident stands then. Retries go first but wait
for the channel's backoff, and new alerts do not wait for it, so a message that is refused blocks no other.
"""

from collections import deque
from collections.abc import Collection, Iterable, Sequence

import sqlalchemy as sa
from msgspec.structs import replace

from headway.config import Config
from headway.config.schema import Channel
from headway.engine.titles import Titles
from headway.incidents import repository
from headway.model.events import Instant
from headway.model.verdicts import RESTS_ON_SILENCE
from headway.notify import digests, messages, outbox, planning
from headway.notify.channels import Unanswered, traits_of
from headway.notify.messages import Alert, Message
from headway.notify.outbox import NO_INCIDENT, OutboxEntry
from headway.recovery import repository as recoveries
from headway.server.downtime import BLIND_AFTER_S
from headway.server.pipeline import Pipeline
from headway.storage import fleet, key_value, replicas
from headway.storage.concurrency import locks

MAX_SEPARATE_ALERTS = 3
"""Alerts about more incidents than this at once are sent as one summary."""
MAX_IN_SUMMARY = 2000
MESSAGES_PER_MINUTE = 6
FIRST_RETRY_S, LONGEST_RETRY_S = 2.0, 600.0
RUNS_WAKE_WITHIN_S = 60.0

Taken = tuple[Message, Sequence[OutboxEntry]]


class RateLimiter:
    """Limits a channel's rate, and backs off after a failure. Alerts that are held back go out as a summary."""

    def __init__(self, sent_at: Iterable[Instant] = ()) -> None:
        self.sent_at = deque(sent_at, maxlen=MESSAGES_PER_MINUTE)
        self._failed_at: Instant = 0.0
        self._retry_s = 0.0

    def is_busy(self, now: Instant) -> bool:
        # Times in the future are from before the clock was set back.
        return len(self.sent_at) == MESSAGES_PER_MINUTE and 0 <= now - self.sent_at[0] < 60

    def allows(self, now: Instant) -> bool:
        """Return whether a retry may be sent."""
        return not (self.is_busy(now) or 0 <= now - self._failed_at < self._retry_s)

    def sent(self, now: Instant, *, counts: bool = True) -> None:
        self.sent_at += [now] if counts else []
        self._retry_s = 0.0

    def failed(self, now: Instant) -> None:
        self._failed_at, self._retry_s = now, min(self._retry_s * 2 or FIRST_RETRY_S, LONGEST_RETRY_S)


class AlertQueue:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._database, self._evaluator = pipeline, pipeline.database, pipeline.evaluator
        self._limiters: dict[Channel, RateLimiter] = {}
        self._planned_for: object = None
        self._unplanned: set[int] = set()
        """The incidents that another replica had locked when the channels changed."""

    def channels_due(self, now: Instant) -> list[Channel]:
        """Return the channels that may have a message to send now."""
        self._evaluator.tick(now)
        config = self._pipeline.configs.latest
        if not config.channels:
            return []
        with self._database.transaction() as connection:
            settings, unplanned = (config.channels, config.alerts.escalate_after), self._unplanned
            if (is_new := settings != self._planned_for) or unplanned:
                locks.limit_waits(connection)
                unplanned = repository.unsettled(connection, None if is_new else unplanned)
                free = repository.get_incidents(connection, sorted(repository.try_lock(connection, unplanned)))
                planning.plan(connection, config, list(free.values()), now)
                unplanned -= free.keys()
                self._limiters = {each: self._limiter(connection, each) for each in config.channels}
            has_new = outbox.channels_due(connection, now)
        self._planned_for, self._unplanned = settings, unplanned
        return [
            channel
            for channel, limiter in self._limiters.items()
            if channel.id in has_new and (limiter.allows(now) or (has_new[channel.id] and not limiter.is_busy(now)))
        ]

    def _limiter(self, connection: sa.Connection, channel: Channel) -> RateLimiter:
        """Return a channel's limiter. An edit ends its backoff, and its rate outlives a restart or a new leader."""
        stored = key_value.read(connection, _rate_key(channel), list[Instant])
        return self._limiters.get(channel) or RateLimiter(stored or ())

    def take(self, channel: Channel, link: str | None, now: Instant) -> Taken | None:
        """Return the channel's next message, if it may be sent one now. Its incidents are brought up to date first."""
        if channel not in self.channels_due(now):
            return None
        with self._database.transaction() as connection:
            involved = outbox.operations_due(connection, channel.id, now)
        names = {name for _, name, _ in involved}
        outdated = {id: name for id, name in self._evaluator.due(now).items() if name in names}
        with self._database.transaction() as connection:
            busy = replicas.busy(connection, outdated.values())
        if outdated := {id: name for id, name in outdated.items() if name not in busy}:
            self._evaluator.evaluate(outdated, now, wait=True)
        with self._database.transaction() as connection:
            held, retries = self._held(connection, channel, now), self._limiters[channel].allows(now)
            held |= {id for id, name, _ in involved if name in busy}
            config, titles = self._pipeline.configs.latest, self._pipeline.titles
            return next_message(connection, channel, link, now, titles, config=config, held=held, retries=retries)

    def _held(self, connection: sa.Connection, channel: Channel, now: Instant) -> set[int]:
        """Return the incidents that evidence which is still on its way may show to be over."""
        downtime, involved = self._pipeline.downtime, outbox.operations_due(connection, channel.id, now)
        held = {id for id, name, _ in involved if self._evaluator.is_behind(name)}
        if downtime.is_catching_up(now):
            held.add(outbox.NO_INCIDENT)  # The digest's figures would be too low.
            held |= {id for id, _, _ in involved} - {id for id, _, at in involved if not downtime.is_late(at)}
        recent = (gap for gap in downtime.blind[-1:] if now < gap.observed_at + RUNS_WAKE_WITHIN_S)
        if any((gap.elapsed_s or 0) > BLIND_AFTER_S for gap in recent):
            due = repository.get_incidents(connection, {id for id, _, _ in involved}).values()
            held |= {each.id for each in due if each.status == "open" and each.reason in RESTS_ON_SILENCE}
        return held

    def finish(self, channel: Channel, taken: Taken, error: Exception | None, now: Instant) -> None:
        """Record that a message was delivered, or the error with which it was not. If this raises, call it again."""
        (message, entries), limiter = taken, self._limiters.get(channel) or RateLimiter()
        # Closing a page disturbs nobody.
        counted = [] if message.kind == "resolved" and traits_of(channel).is_pager else [now]
        with self._database.transaction() as connection:
            locks.limit_waits(connection)
            repository.lock(connection, {entry.incident_id for entry in entries})
            if not error:
                outbox.mark_sent(connection, entries, now)
                key_value.write(connection, _rate_key(channel), [*limiter.sent_at, *counted])
            elif not isinstance(error, Unanswered):
                outbox.mark_failed(connection, entries)
        if error:
            limiter.failed(now)
        else:
            limiter.sent(now, counts=bool(counted))


def _rate_key(channel: Channel) -> str:
    return f"sent_to:{channel.id}"


def next_message(
    connection: sa.Connection,
    channel: Channel,
    link: str | None,
    now: Instant,
    titles: Titles | None = None,
    *,
    config: Config | None = None,
    held: Collection[int] = (),
    retries: bool = True,
) -> Taken | None:
    """Return a channel's next message with its outbox entries, and mark those as attempted.

    An incident that another replica is changing is left for a later message.
    """
    free = repository.try_lock(connection, outbox.incidents_due(connection, channel.id, now))
    traits = traits_of(channel)
    # After the alert that a trouble is back, "resolved" would mislead. A pager still needs it, to close the old page.
    if not traits.is_pager:
        overtaken = outbox.overtaken(connection, channel.id, now, sent=True)
        outbox.delete_unsent(connection, free.intersection(overtaken), channel.id)
        held = {*held, *outbox.overtaken(connection, channel.id, now, sent=False)}
    ready = {NO_INCIDENT, *free}.difference(held)
    due = [entry for entry in outbox.due(connection, channel.id, now) if entry.incident_id in ready]
    if not (taken := _choose(due, retries=retries, is_pager=traits.is_pager)):
        return None
    outbox.mark_attempted(connection, taken)
    # The time tells apart the incidents of two data folders, whose numbers both begin at 1.
    id = messages.message_id(*sorted(entry[:4] for entry in taken))
    if taken[0].incident_id == NO_INCIDENT:
        return digests.message(connection, id, config or Config(channels=(channel,)), channel, link, now), taken
    alerts = _located(connection, _alerts(connection, taken), titles if channel.titles else None, now)
    return messages.alert_message(id, alerts, link, traits.limits), taken


def _choose(due: list[OutboxEntry], *, retries: bool, is_pager: bool) -> list[OutboxEntry]:
    """Return the entries of the next message: those of one incident, of a digest, or of a summary."""
    by_incident: dict[int, list[OutboxEntry]] = {}
    for entry in due:
        by_incident.setdefault(entry.incident_id, []).append(entry)

    def attempts(group: list[OutboxEntry]) -> int:
        return min(entry.attempts for entry in group)

    groups = [group for group in by_incident.values() if retries or not attempts(group)]
    if is_pager:
        # Each page is closed by a message of its own, once nothing more urgent waits.
        pages = [group for group in groups if all(entry.kind != "resolved" for entry in group)]
        groups = pages or sorted(groups, key=attempts)[:1]
    groups = sorted(filter(attempts, groups), key=attempts) or groups
    about_incidents = [group for group in groups if group[0].incident_id != NO_INCIDENT]
    chosen = about_incidents[:MAX_IN_SUMMARY] if len(about_incidents) > MAX_SEPARATE_ALERTS else groups[:1]
    return [entry for group in chosen for entry in group]


def _alerts(connection: sa.Connection, entries: Sequence[OutboxEntry]) -> list[Alert]:
    incidents = repository.get_incidents(connection, {entry.incident_id for entry in entries})
    proposals, alerts = recoveries.proposals(connection, incidents), {}
    for entry in entries:
        (kind, *numbers), incident = entry.kind.split(":"), incidents[entry.incident_id]
        if kind != outbox.SETBACK:
            alerts[incident.id, kind] = Alert(kind, incident, proposals.get(incident.id))
        else:
            recovery = recoveries.get_recovery(connection, int(numbers[0]))
            setback = recovery.log[int(numbers[1])].note if recovery else None
            alerts[incident.id, entry.kind] = Alert(kind, incident, recovery, setback)
    return list(alerts.values())


def _located(connection: sa.Connection, alerts: list[Alert], titles: Titles | None, now: Instant) -> list[Alert]:
    """Add what helps a person to find each alert's run. It is looked up at sending, since a title is never stored."""
    keys = [(alert.incident.operation, alert.incident.run) for alert in alerts]
    resumes = {key: run.terminal.resume for key, run in fleet.named_runs(connection, keys, now).items() if run.terminal}
    return [
        replace(alert, resume=resumes.get(key), run_title=titles.get(key) if titles else None)
        for alert, key in zip(alerts, keys, strict=True)
    ]
