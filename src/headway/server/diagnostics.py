"""What the server says that it can and cannot see."""

from datetime import datetime

from msgspec import Struct


class BlindPeriod(Struct, frozen=True):
    ended_at: datetime
    length_s: float


class SourcesStatus(Struct, frozen=True):
    started_at: datetime
    channels: dict[str, datetime]
    """By source, when its latest evidence was observed."""
    blind: list[BlindPeriod]
    problems: list[str]
    skipped: dict[str, int]
    """Records of unknown types in runtimes' logs, by type."""
    tasks: list[str]
    """The names of those in force."""
    stands_alone: bool
    """It is neither a collector nor on PostgreSQL."""
