"""The server's clock. It is this host's, unless replicas share a database: then it is the database's."""

import time

from headway.model.events import Instant

# Smaller differences are measurement noise, and following them would reorder events.
TOLERANCE_S = 0.02

# From the monotonic clock, so that setting one replica's own clock changes nothing. None without a shared database.
_offset_s: float | None = None


def now() -> Instant:
    return time.time() if _offset_s is None else time.monotonic() + _offset_s


def offset_s() -> float:
    """Return the database clock's offset from this host's, in seconds."""
    return 0.0 if _offset_s is None else now() - time.time()


def follow(reading: Instant, asked_at: float, answered_at: float) -> None:
    """Adjust to a reading of the database's clock, taken between two readings of this host's."""
    global _offset_s
    offset = offset_s()
    if not asked_at + offset - TOLERANCE_S <= reading <= answered_at + offset + TOLERANCE_S:
        offset = reading - (asked_at + answered_at) / 2
    _offset_s = time.time() + offset - time.monotonic()
