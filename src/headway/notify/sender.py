"""The jobs that send the outbox's entries, enqueue the daily digest, and ping an outside watcher."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from headway.config.schema import Channel, expanded
from headway.notify.channels import Undelivered, configuration_problem, request, send_or_shorten, traits_of
from headway.notify.digests import enqueue_digest
from headway.notify.queue import AlertQueue, Taken
from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.threads import Confined, on_own_thread
from headway.storage import key_value
from headway.storage.database import StoreUnavailable

POLL_S = 1.0

_PROBLEMS_KEY = "channel_problems"
_PING = "the outside watcher"


async def send_alerts(monitor: Monitor) -> None:
    # Apprise logs what a service answered, which can hold its address.
    logging.getLogger("apprise").disabled = True
    queue = monitor.confine(await monitor.pipeline.call(lambda pipeline, _: AlertQueue(pipeline)))
    sending: dict[str, asyncio.Task[None]] = {}
    published = None
    try:
        while True:
            await asyncio.sleep(POLL_S)
            channels = {channel.id: channel for channel in monitor.config.channels}
            _check_channels(monitor, channels)
            # Starting this job again would repeat the messages in flight, and end every channel's backoff.
            with suppress(StoreUnavailable):
                if monitor.database.is_shared and (problems := monitor.diagnostics.problems("channel")) != published:
                    await monitor.write(key_value.write, _PROBLEMS_KEY, problems)
                    published = problems
                for name in [name for name, task in sending.items() if task.done()]:
                    sending.pop(name).result()
                for channel in await queue.call(AlertQueue.channels_due) if channels else ():
                    if channel.id not in sending:
                        sending[channel.id] = asyncio.create_task(_send_due(monitor, queue, channel))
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


async def _send_due(monitor: Monitor, queue: Confined[AlertQueue], channel: Channel) -> None:
    link = monitor.config.alerts.link or monitor.url
    # The first call loads Apprise, which must not hold up the writer.
    await asyncio.to_thread(traits_of, channel)
    while taken := await queue.call(lambda each, now: each.take(channel, link, now)):
        attempts = min(entry.attempts for entry in taken[1])
        error = await _attempt(monitor, channel.id, partial(send_or_shorten, channel, taken[0], link, attempts))
        await _finish(queue, channel, taken, error)


async def _finish(queue: Confined[AlertQueue], channel: Channel, taken: Taken, error: Exception | None) -> None:
    """Record how a message went, waiting for the database if need be."""
    while True:
        with suppress(StoreUnavailable):
            return await queue.call(lambda each, now: each.finish(channel, taken, error, now))
        await asyncio.sleep(POLL_S)


async def _attempt(monitor: Monitor, name: str, deliver: Callable[[], None]) -> Exception | None:
    try:
        await on_own_thread(deliver)
    except Exception as error:
        _set_problem(monitor, name, str(error) if isinstance(error, Undelivered) else type(error).__name__)
        return error
    _set_problem(monitor, name, None)
    return None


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
