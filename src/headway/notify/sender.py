"""The jobs that send the outbox's entries, enqueue the daily digest, and ping an outside watcher."""

import asyncio
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from cronsim import CronSim
from msgspec.structs import replace

from headway.config import Config
from headway.config.schema import Channel, expanded
from headway.engine.titles import Titles
from headway.incidents import repository
from headway.model.events import Instant
from headway.notify import messages, outbox
from headway.notify.channels import Undelivered, configuration_problem, request, send
from headway.notify.messages import Alert, Message
from headway.notify.outbox import OutboxEntry
from headway.recovery import repository as recoveries
from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.threads import on_own_thread
from headway.storage import fleet, key_value, queries

POLL_S = 1.0
MAX_SEPARATE_ALERTS = 3
"""More alerts than this at once are sent as one summary."""
MESSAGES_PER_MINUTE = 6
FIRST_RETRY_S, LONGEST_RETRY_S = 2.0, 600.0

_DAY_S = 24 * 3600.0
_PROBLEMS_KEY = "channel_problems"
_PING = "the outside watcher"


class RateLimiter:
    """Limits a channel's rate, and backs off after a failure. Alerts that are held back go out as a summary."""

    def __init__(self) -> None:
        self._sent_at: deque[Instant] = deque(maxlen=MESSAGES_PER_MINUTE)
        self._retry_at: Instant = 0.0
        self._retry_s = 0.0

    def allows(self, now: Instant) -> bool:
        busy = len(self._sent_at) == MESSAGES_PER_MINUTE and now < self._sent_at[0] + 60
        return now >= self._retry_at and not busy

    def sent(self, now: Instant) -> None:
        self._sent_at.append(now)
        self._retry_s = 0.0

    def failed(self, now: Instant) -> None:
        self._retry_s = min(self._retry_s * 2 or FIRST_RETRY_S, LONGEST_RETRY_S)
        self._retry_at = now + self._retry_s


def next_message(
    connection: sa.Connection, channel: Channel, link: str | None, now: Instant, titles: Titles | None = None
) -> tuple[Message, Sequence[OutboxEntry]] | None:
    """Return a channel's next message with its outbox entries, and mark those as attempted."""
    key_value.lock(connection)
    if not (due := outbox.due(connection, channel.id, now)):
        return None
    about_incidents = [entry for entry in due if entry.incident_id != outbox.NO_INCIDENT]
    taken = about_incidents if len(about_incidents) > MAX_SEPARATE_ALERTS else due[:1]
    outbox.mark_attempted(connection, taken)
    # The time tells apart the incidents of two data folders, whose numbers both begin at 1.
    id = messages.message_id(*taken)
    if taken[0].incident_id == outbox.NO_INCIDENT:
        return _digest(connection, id, channel, link, now), taken
    alerts = [alert for entry in taken if (alert := _alert(connection, entry))]
    return messages.alert_message(
        id, _located(connection, alerts, titles if channel.titles else None, now), link
    ), taken


def _located(connection: sa.Connection, alerts: list[Alert], titles: Titles | None, now: Instant) -> list[Alert]:
    """Add what helps a person to find each alert's run. It is looked up at sending, since a title is never stored."""
    keys = [(alert.incident.operation, alert.incident.run) for alert in alerts]
    resumes = {key: run.terminal.resume for key, run in fleet.named_runs(connection, keys, now).items() if run.terminal}
    return [
        replace(alert, resume=resumes.get(key), run_title=titles.get(key) if titles else None)
        for alert, key in zip(alerts, keys, strict=True)
    ]


def _alert(connection: sa.Connection, entry: OutboxEntry) -> Alert | None:
    kind, *numbers = entry.kind.split(":")
    if not (incident := repository.get_incident(connection, entry.incident_id)):
        return None
    if kind != outbox.SETBACK:
        proposals = recoveries.find_recoveries(connection, incident=incident.id, states=["proposed"], limit=1)
        return Alert(kind, incident, next(iter(proposals), None))
    recovery = recoveries.get_recovery(connection, int(numbers[0]))
    return Alert(kind, incident, recovery, recovery.log[int(numbers[1])].note if recovery else None)


def _digest(connection: sa.Connection, id: str, channel: Channel, link: str | None, now: Instant) -> Message:
    incidents = repository.find_incidents(connection, active=True, limit=1000)
    active = [each for each in incidents if channel.covers_owner(each.owner)]
    by_state = queries.count_by_state(connection, since=now - _DAY_S)
    return messages.digest(id, by_state, active, repository.count_closed(connection, now - _DAY_S), link)


def enqueue_digest(connection: sa.Connection, config: Config, now: Instant) -> None:
    """Enqueue the digest if it is due. After downtime, one digest replaces all that were missed."""
    if not (schedule := config.alerts.digest):
        return
    if (last_at := key_value.read(connection, "digest_at", Instant)) is not None:
        due_at = next(CronSim(schedule.expression, datetime.fromtimestamp(last_at, ZoneInfo(schedule.timezone))))
        if due_at.timestamp() > now:
            return
        channels = [channel.id for channel in config.channels if not channel.escalations_only]
        outbox.enqueue(connection, [OutboxEntry(outbox.NO_INCIDENT, f"digest:{now:.0f}", id, now) for id in channels])
    key_value.write(connection, "digest_at", now)


async def send_alerts(monitor: Monitor) -> None:
    # Apprise logs what a service answered, which can hold its address.
    logging.getLogger("apprise").disabled = True
    limiters = defaultdict[str, RateLimiter](RateLimiter)
    sending: dict[str, asyncio.Task[None]] = {}
    published = None
    try:
        while True:
            await asyncio.sleep(POLL_S)
            channels = {channel.id: channel for channel in monitor.config.channels}
            _check_channels(monitor, channels)
            if monitor.database.is_shared and (problems := monitor.diagnostics.problems("channel")) != published:
                await monitor.write(key_value.write, _PROBLEMS_KEY, published := problems)
            for name in [name for name, task in sending.items() if task.done()]:
                sending.pop(name).result()
            due = await monitor.query(outbox.channels_due, clock.now()) if channels else set()
            for name in due & channels.keys() - sending.keys():
                sending[name] = asyncio.create_task(_send_due(monitor, channels[name], limiters[name]))
    finally:
        for task in sending.values():
            task.cancel()


async def copy_problems(monitor: Monitor) -> None:
    """On another replica, copy the leader's channel problems, so that any replica can say which channel is failing."""
    while True:
        problems = await monitor.query(lambda store: key_value.read(store, _PROBLEMS_KEY, dict[str, str]) or {})
        for name in {*monitor.diagnostics.problems("channel"), *problems}:
            monitor.diagnostics.set("channel", name, problems.get(str(name)), log=False)
        await asyncio.sleep(5)


def _check_channels(monitor: Monitor, channels: dict[str, Channel]) -> None:
    for gone in monitor.diagnostics.problems("channel").keys() - {*channels, _PING}:
        monitor.diagnostics.clear("channel", gone)
    for name, channel in channels.items():
        if problem := configuration_problem(channel):
            _set_problem(monitor, name, problem)


def _set_problem(monitor: Monitor, name: str, cause: str | None) -> None:
    monitor.diagnostics.set("channel", name, cause and f"alerts to {name} are failing: {cause}", log=False)


async def _send_due(monitor: Monitor, channel: Channel, limiter: RateLimiter) -> None:
    link = monitor.config.alerts.link or monitor.url
    while limiter.allows(clock.now()):
        if not (taken := await monitor.write(next_message, channel, link, clock.now(), monitor.titles)):
            return
        message, entries = taken
        if await _attempt(monitor, channel.id, partial(send, channel, message)):
            limiter.sent(clock.now())
            await monitor.write(outbox.mark_sent, entries, clock.now())
        else:
            limiter.failed(clock.now())


async def _attempt(monitor: Monitor, name: str, deliver: Callable[[], None]) -> bool:
    try:
        await on_own_thread(deliver)
    except Exception as error:
        _set_problem(monitor, name, str(error) if isinstance(error, Undelivered) else type(error).__name__)
        return False
    _set_problem(monitor, name, None)
    return True


async def enqueue_digests(monitor: Monitor) -> None:
    while True:
        if monitor.config.alerts.digest:
            await monitor.write(enqueue_digest, monitor.config, clock.now())
        await asyncio.sleep(30)


async def send_pings(monitor: Monitor) -> None:
    """Ping the outside watcher, but only while the writer responds and the database can be written."""
    while True:
        alerts = monitor.config.alerts
        if alerts.ping:
            await monitor.pipeline.call(lambda *_: None)
            if not monitor.store_fault:
                await _attempt(monitor, _PING, partial(_ping, alerts.ping))
        else:
            _set_problem(monitor, _PING, None)
        await asyncio.sleep(alerts.ping_every if alerts.ping else 10)


def _ping(url: str) -> None:
    try:
        request("GET", expanded(url))
    except ValueError as error:
        raise Undelivered(str(error)) from None
