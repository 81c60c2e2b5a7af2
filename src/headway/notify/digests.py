"""Enqueue the periodic digest, and write it when its turn comes."""

from math import inf

import sqlalchemy as sa
from msgspec.structs import replace

from headway.config import Config
from headway.config.schedule import slots_after
from headway.config.schema import Channel
from headway.incidents import repository
from headway.model.events import Instant
from headway.notify import messages, outbox
from headway.notify.channels import traits_of
from headway.notify.messages import Message
from headway.notify.outbox import NO_INCIDENT, OutboxEntry
from headway.notify.planning import recipients
from headway.reporting.period import report_period
from headway.storage import key_value
from headway.storage.ledger_queries import Bounds

_DAY_S = 24 * 3600.0
_KEY = "digest_at"


def enqueue_digest(connection: sa.Connection, config: Config, now: Instant) -> None:
    """Enqueue the digest if it is due. It replaces any that were missed, or that a channel has not taken."""
    if not (schedule := config.alerts.digest):
        return
    # A clock that was set back by under a day brings no digest twice. After a longer step, the schedule starts anew.
    if (last_at := key_value.read(connection, _KEY, Instant)) is not None and last_at < now + _DAY_S:
        if not (slot := next(slots_after(schedule, last_at), None)) or slot.at > now:
            return
        for channel in config.channels:
            if not (channel.escalations_only or traits_of(channel).is_pager):
                outbox.delete_unsent(connection, [NO_INCIDENT], channel.id)
                outbox.enqueue(connection, [OutboxEntry(NO_INCIDENT, f"digest:{now:.0f}", channel.id, now)])
    key_value.write(connection, _KEY, now)


def message(
    connection: sa.Connection, id: str, config: Config, channel: Channel, link: str | None, now: Instant
) -> Message:
    incidents = repository.find_incidents(connection, active=True, limit=1000)
    active = [each for each in incidents if channel in recipients(config, each.owner)]
    report = report_period(connection, Bounds(now - _DAY_S, inf), now, retention_s=config.retention_s)
    worse = [each for each in report.regressions if channel in recipients(config, each.owner)]
    closed = repository.count_closed(connection, now - _DAY_S)
    return messages.digest(id, replace(report, regressions=worse), active, closed, link, traits_of(channel).limits)
