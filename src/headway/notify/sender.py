"""The jobs that empty the outbox, write the daily digest, and tell an outside watcher that Headway is alive."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from cronsim import CronSim

from headway.config import Config
from headway.config.schema import Channel, expanded
from headway.incidents import repository
from headway.model.events import Instant
from headway.notify import messages, outbox
from headway.notify.channels import Undelivered, call, fault_of, send
from headway.notify.messages import Alert, Message
from headway.notify.outbox import OutboxEntry
from headway.recovery import repository as recoveries
from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.threads import on_own_thread
from headway.storage import key_value, queries

LOOK_EVERY_S = 1.0
SENT_APART_AT_MOST = 3
"""More than so many at once go as one summary."""
MESSAGES_A_MINUTE = 6
FIRST_RETRY_S, LONGEST_RETRY_S = 2.0, 600.0

_DAY_S = 24 * 3600.0
_FAULTS = "channel_problems"
_PING = "the outside watcher"


class RateLimiter:
    """When a channel may next be used. What is held back meanwhile gathers into a summary."""

    def __init__(self) -> None:
        self._sent_at: deque[Instant] = deque(maxlen=MESSAGES_A_MINUTE)
        self._retry_at: Instant = 0.0
        self._retry_s = 0.0

    def allows(self, now: Instant) -> bool:
        busy = len(self._sent_at) == MESSAGES_A_MINUTE and now < self._sent_at[0] + 60
        return now >= self._retry_at and not busy

    def sent(self, now: Instant) -> None:
        self._sent_at.append(now)
        self._retry_s = 0.0

    def failed(self, now: Instant) -> None:
        self._retry_s = min(self._retry_s * 2 or FIRST_RETRY_S, LONGEST_RETRY_S)
        self._retry_at = now + self._retry_s


def next_message(
    connection: sa.Connection, channel: Channel, link: str | None, now: Instant
) -> tuple[Message, Sequence[OutboxEntry]] | None:
    """Take the next message that a channel is owed, and note that it is being attempted."""
    key_value.lock(connection)
    due = outbox.due(connection, channel.id, now)
    if not due:
        return None
    about_incidents = [owed for owed in due if owed.incident_id != outbox.NO_INCIDENT]
    taken = about_incidents if len(about_incidents) > SENT_APART_AT_MOST else due[:1]
    outbox.mark_attempted(connection, taken)
    # The time tells apart the incidents of two data folders, whose numbers both begin at 1.
    id = messages.message_id(*taken)
    if taken[0].incident_id == outbox.NO_INCIDENT:
        return _digest(connection, id, channel, link, now), taken
    return messages.of_alerts(id, [alert for owed in taken if (alert := _alert(connection, owed))], link), taken


def _alert(connection: sa.Connection, owed: OutboxEntry) -> Alert | None:
    kind, *numbers = owed.kind.split(":")
    if not (incident := repository.get_incident(connection, owed.incident_id)):
        return None
    if kind != outbox.SETBACK:
        proposals = recoveries.find_recoveries(connection, incident=incident.id, states=["proposed"], limit=1)
        return Alert(kind, incident, next(iter(proposals), None))
    recovery = recoveries.get_recovery(connection, int(numbers[0]))
    return Alert(kind, incident, recovery, recovery.log[int(numbers[1])].note if recovery else None)


def _digest(connection: sa.Connection, id: str, channel: Channel, link: str | None, now: Instant) -> Message:
    active = [
        each for each in repository.find_incidents(connection, active=True, limit=1000) if channel.hears_of(each.owner)
    ]
    by_state = queries.count_by_state(connection, since=now - _DAY_S)
    return messages.digest(id, by_state, active, repository.count_closed(connection, now - _DAY_S), link)


def owe_digest(connection: sa.Connection, config: Config, now: Instant) -> None:
    """After a time away, one digest stands for all that were missed."""
    if not (schedule := config.alerts.digest):
        return
    last_at = key_value.read(connection, "digest_at", Instant)
    if last_at is not None:
        if (
            next(CronSim(schedule.expression, datetime.fromtimestamp(last_at, ZoneInfo(schedule.timezone)))).timestamp()
            > now
        ):
            return
        channels = [channel for channel in config.channels if not channel.escalations_only]
        outbox.enqueue(
            connection, [OutboxEntry(outbox.NO_INCIDENT, f"digest:{now:.0f}", each.id, now) for each in channels]
        )
    key_value.write(connection, "digest_at", now)


async def send_alerts(monitor: Monitor) -> None:
    # Apprise logs what a service answered, which can hold its address.
    logging.getLogger("apprise").disabled = True
    paces: dict[str, RateLimiter] = {}
    sending: dict[str, asyncio.Task[None]] = {}
    published = None
    try:
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            channels = {channel.id: channel for channel in monitor.config.channels}
            _note_faults(monitor, channels)
            if monitor.database.is_shared and (faults := monitor.diagnostics.problems("channel")) != published:
                await monitor.write(key_value.write, _FAULTS, published := faults)
            for name in [name for name, task in sending.items() if task.done()]:
                sending.pop(name).result()
            owed = await monitor.query(outbox.channels_owed, clock.now()) if channels else set()
            for name in owed & channels.keys() - sending.keys():
                sending[name] = asyncio.create_task(
                    _empty(monitor, channels[name], paces.setdefault(name, RateLimiter()))
                )
    finally:
        for task in sending.values():
            task.cancel()


async def copy_faults(monitor: Monitor) -> None:
    """On another replica, copy the leader's channel problems, so that any replica can say which channel is failing."""
    while True:
        faults = await monitor.query(lambda store: key_value.read(store, _FAULTS, dict[str, str]) or {})
        for name in {*monitor.diagnostics.problems("channel"), *faults}:
            monitor.diagnostics.set("channel", name, faults.get(str(name)), log=False)
        await asyncio.sleep(5)


def _note_faults(monitor: Monitor, channels: dict[str, Channel]) -> None:
    for gone in monitor.diagnostics.problems("channel").keys() - {*channels, _PING}:
        monitor.diagnostics.clear("channel", gone)
    for name, channel in channels.items():
        if fault := fault_of(channel):
            _set_fault(monitor, name, fault)


def _set_fault(monitor: Monitor, name: str, cause: str | None) -> None:
    monitor.diagnostics.set("channel", name, cause and f"alerts to {name} are failing: {cause}", log=False)


async def _empty(monitor: Monitor, channel: Channel, pace: RateLimiter) -> None:
    link = monitor.config.alerts.link or monitor.url
    while pace.allows(clock.now()) and (taken := await monitor.write(next_message, channel, link, clock.now())):
        message, owed = taken
        if await _attempt(monitor, channel.id, partial(send, channel, message)):
            pace.sent(clock.now())
            await monitor.write(outbox.mark_sent, owed, clock.now())
        else:
            pace.failed(clock.now())


async def _attempt(monitor: Monitor, name: str, deliver: Callable[[], None]) -> bool:
    try:
        await on_own_thread(deliver)
    except Exception as error:
        _set_fault(monitor, name, str(error) if isinstance(error, Undelivered) else type(error).__name__)
        return False
    _set_fault(monitor, name, None)
    return True


async def enqueue_digests(monitor: Monitor) -> None:
    while True:
        if monitor.config.alerts.digest:
            await monitor.write(owe_digest, monitor.config, clock.now())
        await asyncio.sleep(30)


async def send_pings(monitor: Monitor) -> None:
    """Only a Headway that can judge and write says that it is alive."""
    while True:
        alerts = monitor.config.alerts
        if alerts.ping:
            await monitor.pipeline.call(lambda *_: None)
            if not monitor.store_fault:
                await _attempt(monitor, _PING, partial(_ping, alerts.ping))
        else:
            _set_fault(monitor, _PING, None)
        await asyncio.sleep(alerts.ping_every if alerts.ping else 10)


def _ping(url: str) -> None:
    try:
        call("GET", expanded(url))
    except ValueError as error:
        raise Undelivered(str(error)) from None
