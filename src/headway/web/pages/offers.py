"""Decide which commands a page offers to its reader."""

from collections.abc import Callable

from headway.server.monitor import Monitor
from headway.web.access import is_owner
from headway.web.bodies import AnyRequest
from headway.web.pages.rendering import DEMO_MARKER

Offer = Callable[[str], str | None]
"""Returns a command as it must be typed to act on this server, or None if it is not for this reader."""


async def offer_for(request: AnyRequest, monitor: Monitor) -> Offer:
    """A command that names a local path is only for the server's own account, and not for the demo's folder."""
    may_see_paths = await is_owner(request) and not (monitor.data / DEMO_MARKER).exists()

    def offer(command: str) -> str | None:
        command = monitor.options.complete(command)
        has_path = any(word.lstrip("'").startswith("/") for word in command.replace("=", " ").split())
        return command if may_see_paths or not has_path else None

    return offer
