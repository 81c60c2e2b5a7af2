"""The server's clock. It is this host's, unless replicas share a database: then it is the database's."""

import time

from headway.model.events import Instant

# Smaller differences are measurement noise, and following them would reorder events.
TOLERANCE_S = 0.02

_offset_s = 0.0


def now() -> Instant:
    return time.time() + _offset_s


def offset_s() -> float:
    """Return the database clock's offset from this host's, in seconds."""
    return _offset_s


def follow(reading: Instant, asked_at: float, answered_at: float) -> None:
    """Adjust the offset to a reading of the database's clock, taken between two readings of this host's."""
    global _offset_s
    if not asked_at + _offset_s - TOLERANCE_S <= reading <= answered_at + _offset_s + TOLERANCE_S:
        _offset_s = reading - (asked_at + answered_at) / 2
