"""The collector's clock. It is this host's, unless replicas share a database: then it is the database's."""

import time

from headway.model.events import Instant

# Smaller differences are the noise of measuring, and following them would reorder events.
NOTICED_S = 0.02

_ahead_s = 0.0


def now() -> Instant:
    return time.time() + _ahead_s


def ahead_s() -> float:
    """Of this host's."""
    return _ahead_s


def follow(reading: Instant, asked_at: float, answered_at: float) -> None:
    """Another clock showed `reading` between two times of this host's."""
    global _ahead_s
    if not asked_at + _ahead_s - NOTICED_S <= reading <= answered_at + _ahead_s + NOTICED_S:
        _ahead_s = reading - (asked_at + answered_at) / 2
