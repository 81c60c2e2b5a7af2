"""Wait for a person to approve one retry of a command that is safe to repeat."""

from collections.abc import Callable
from threading import Event

from headway.client import home, inbox
from headway.model.events import Started

POLL_S = 1.0
TIMEOUT_S = 5.0


def is_approved(started: Started, interrupted: Event, say: Callable[[str], None]) -> bool:
    """Return whether a retry is approved. Wait only for as long as the server says that one is proposed."""
    folder, has_said = home.data_folder(), False
    while not interrupted.is_set():
        response = inbox.fetch(folder, "wrapper", [(started.operation, started.run)], TIMEOUT_S)
        if response and response.messages:
            inbox.acknowledge(folder, response.messages[0])
            say("a retry is approved, and the command runs once more")
            return True
        if not (response and response.hold):
            return False
        if not has_said:
            has_said = True
            say("a retry is proposed; waiting for `headway recover approve` or `reject`")
        interrupted.wait(POLL_S)
    return False
