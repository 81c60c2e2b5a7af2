"""What the hooks of all runtimes share. Each payload gets its own short process, so keep imports light."""

from headway.client import JsonObject

_MAX_NAME = 512


def label(value: object) -> str | None:
    """Return non-empty text cut to the length that events allow, and None for anything else."""
    return value[:_MAX_NAME] if value and isinstance(value, str) else None


def as_dict(value: object) -> JsonObject:
    return value if isinstance(value, dict) else {}
