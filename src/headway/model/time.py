"""The time that the rules read, and its display."""

from datetime import UTC, datetime
from math import inf

from headway.model.events import Instant


class Moment:
    """The time of an evaluation. It records the earliest future deadline that it is compared with.

    Rules read the time only through `reached`. So `next_change` is when the same rules could next give another answer,
    and no rule has to compute that itself.
    """

    __slots__ = ("at", "next_change")

    def __init__(self, at: Instant) -> None:
        self.at = at
        self.next_change = inf

    def reached(self, deadline: Instant) -> bool:
        """Return whether the deadline has passed. If it has not, lower `next_change` to it."""
        if self.at >= deadline:
            return True
        if deadline < self.next_change:
            self.next_change = deadline
        return False


def as_datetime(at: Instant) -> datetime:
    return datetime.fromtimestamp(at, UTC)


def duration_text(seconds: float) -> str:
    """Format a duration in its two largest units: `45s`, `5m`, `2h 10m`."""
    whole = round(max(seconds, 0))
    for size, unit, small_size, small_unit in ((86400, "d", 3600, "h"), (3600, "h", 60, "m"), (60, "m", 1, "s")):
        if whole >= size:
            rest = whole % size // small_size
            return f"{whole // size}{unit}" + (f" {rest}{small_unit}" if rest else "")
    return f"{whole}s"
