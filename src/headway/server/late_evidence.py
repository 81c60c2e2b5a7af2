"""Record when an operation's evidence arrives so late that its trouble would have expired unseen.

The delay is stored in the operation's log as a blind period of its own. Attention then counts from the arrival, as it
does after downtime.
"""

from collections.abc import Iterable

from headway.engine.run import ATTENTION_EXPIRES_S
from headway.model.events import Event, Instant, MonitorBlind

LATE_AFTER_S = ATTENTION_EXPIRES_S - 3600
NEWS_FOR_S = 7 * 24 * 3600.0

_ROUNDING_S = 0.001


def blind_periods(events: Iterable[Event], now: Instant, first_started_at: Instant) -> list[MonitorBlind]:
    """Return a period for each operation with late events. Those from before Headway first started are history."""
    after, before = max(first_started_at, now - NEWS_FOR_S), now - LATE_AFTER_S
    late = [event for event in events if after <= event.observed_at < before]
    earliest = {event.operation: event for event in sorted(late, key=lambda event: -event.observed_at)}
    return [
        MonitorBlind(
            id=f"late:{now}:{event.observed_at}",
            run=event.run,
            operation=operation,
            source="headway",
            observed_at=now,
            elapsed_s=now - event.observed_at + _ROUNDING_S,
        )
        for operation, event in earliest.items()
    ]
