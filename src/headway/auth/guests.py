"""Guests: other accounts on the server's host, which send events without a token.

Anyone who can log in to the host is one, so a guest's run is kept apart from the operator's tasks and jobs.
"""

import re

from msgspec.structs import replace

from headway.model.events import CONTRACT, MAX_NAME, Event, Joined, Started

_PREFIX = "local account "
_SLOT = re.compile(r"@\d{4}-\d\d-\d\dT[\d:]+[+-][\d:]+$")


def guest_name(uid: int | None) -> str:
    """Return a guest's name as a writer. All accounts that cannot be told share one."""
    return f"{_PREFIX}{'unknown' if uid is None else uid}"


def is_guest(name: str | None) -> bool:
    """Return whether a writer's name, or a run's host, is a guest's."""
    return name is not None and name.startswith(_PREFIX)


def names_a_slot(event: Event) -> bool:
    """Return whether the event names a schedule's slot. Anyone can predict that name, and could take it first."""
    alias = event.alias_operation if isinstance(event, Joined) else None
    return any(_SLOT.search(name) for name in (event.operation, alias) if name)


def as_guests(start: Started, guest: str) -> Started:
    """Return a start that matches no task, and whose success clears no other writer's job."""
    versions = start.versions and {name: value for name, value in start.versions.items() if name != CONTRACT}
    return replace(start, host=guest, job=start.job and f"{guest}: {start.job}"[:MAX_NAME], versions=versions)
