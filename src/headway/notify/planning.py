"""Decide which channel is owed which alert about an incident, and make the outbox say so."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa

from headway.config import Config
from headway.config.schema import Channel
from headway.incidents.model import Incident
from headway.model.events import Instant
from headway.notify import outbox
from headway.notify.outbox import SETBACK, WITHDRAWN, OutboxEntry
from headway.storage import key_value
from headway.storage.concurrency import locks

NEWS_FOR_S = 24 * 3600.0
"""A channel that is added later is not sent the alerts that fell due longer ago than this."""
GONE_CHANNELS_KEPT = 20

_CHANNELS_KEY = "alert_channels"


class _Audience(NamedTuple):
    escalations_only: bool
    owners: tuple[str, ...]


def recipients(config: Config, owner: str | None, *, is_escalation: bool = False) -> list[Channel]:
    """Return the channels for an owner's incidents. If no ordinary channel covers the owner, all of them do."""
    ordinary = [each for each in config.channels if not each.escalations_only]
    found = [each for each in ordinary if each.covers_owner(owner)] or ordinary
    if not is_escalation:
        return found
    found = found + [each for each in config.channels if each.escalations_only and each.covers_owner(owner)]
    return found or list(config.channels)


def plan(connection: sa.Connection, config: Config, incidents: Sequence[Incident], now: Instant) -> None:
    """Bring the outbox up to date with these incidents, which must be locked, and with the configured channels."""
    _hand_over(connection, config.channels)
    stored, outdated, new = outbox.of_incidents(connection, [each.id for each in incidents]), [], []
    for incident in incidents:
        before = stored.get(incident.id, [])
        after = list(_planned(config, incident, before, now))
        outdated += [entry for entry in before if entry not in after]
        new += [entry for entry in after if entry not in before]
    outbox.delete(connection, outdated)
    outbox.enqueue(connection, new)


def _hand_over(connection: sa.Connection, channels: Sequence[Channel]) -> None:
    """Give each new channel the entries of one that is gone, by preference one with the same owners.

    A channel without a name is known by its address, so correcting the address looks like replacing the channel.
    """
    successors, latest = _channel_changes(connection, channels)
    # Channels that are only to be noted can be left to the replica that is noting them.
    if latest is None or not (successors or locks.try_lock(connection, (_CHANNELS_KEY,))):
        return
    if successors:
        locks.lock_all(connection)
    if _channel_changes(connection, channels) != (successors, latest):
        _hand_over(connection, channels)
        return
    for old, new in successors.items():
        outbox.rename_channel(connection, old, new)
    key_value.write(connection, _CHANNELS_KEY, latest)


def _channel_changes(
    connection: sa.Connection, channels: Sequence[Channel]
) -> tuple[dict[str, str], dict[str, _Audience] | None]:
    """Return the successors of the channels that are gone, and the channels to remember if those have changed."""
    present = {each.id: _Audience(each.escalations_only, each.owners) for each in channels}
    known = key_value.read(connection, _CHANNELS_KEY, dict[str, _Audience]) or {}
    new = {id: audience for id, audience in present.items() if id not in known}
    gone = {id: audience for id, audience in known.items() if id not in present}
    successors = {}
    for compared in (2, 1):
        for id, audience in list(new.items()):
            if old := next((old for old, its in gone.items() if its[:compared] == audience[:compared]), None):
                successors[old] = id
                del gone[old], new[id]
    # One that has no successor yet may get one with the next edit.
    latest = present | dict(islice(gone.items(), GONE_CHANNELS_KEPT))
    return successors, None if latest == known else latest


def _planned(config: Config, incident: Incident, entries: list[OutboxEntry], now: Instant) -> Iterator[OutboxEntry]:
    wanted, present = _wanted(config, incident, entries, now), {each.id for each in config.channels}
    for entry in entries:
        due_at = wanted.pop((entry.kind, entry.channel), WITHDRAWN)
        # A channel that is gone keeps what it was owed, in case it returns.
        is_owed = due_at == WITHDRAWN and entry.channel not in present and entry.kind != "resolved"
        if entry.sent_at is not None or entry.kind.startswith(SETBACK) or is_owed:
            yield entry
        elif entry.attempts and max(entry.due_at, due_at) <= now:
            yield entry  # A retry keeps its time, and so its message's id.
        elif entry.attempts or due_at != WITHDRAWN:
            yield entry._replace(due_at=due_at)
    for (kind, channel), due_at in wanted.items():
        yield OutboxEntry(incident.id, kind, channel, due_at)


def _wanted(
    config: Config, incident: Incident, entries: list[OutboxEntry], now: Instant
) -> dict[tuple[str, str], Instant]:
    """Return when each kind of alert is due on each channel."""
    wanted: dict[tuple[str, str], Instant] = {}
    queued = {(entry.kind, entry.channel) for entry in entries}
    told = [entry.channel for entry in entries if entry.may_have_arrived]
    for kind, at in incident.alerts_due(config.alerts.escalate_after).items():
        channels = [each.id for each in recipients(config, incident.owner, is_escalation=kind == "escalated")]
        if kind == "resolved":
            # Whoever acknowledges an incident is promised its end, even if its alert had not gone out.
            channels = told + (channels if incident.acknowledged_at else [channel for _, channel in wanted])
        elif kind.startswith("reminder"):
            channels = told
        is_news = at.timestamp() > now - NEWS_FOR_S
        wanted |= {(kind, each): at.timestamp() for each in channels if is_news or (kind, each) in queued}
    return wanted
