"""Write native events under the names that the transcript and telemetry use for the same runs."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SOURCE = "claude-code/hook"
_MAX_NAME = 512


class Reporter:
    """The events carry no counter: a hook that was killed would leave a hole, and make a sound run uncertain."""

    def __init__(self, session_id: str, at: float) -> None:
        self.events: list[dict[str, Any]] = []
        self._shared = {"operation": session_id, "source": SOURCE, "event_at": at, "observed_at": at}
        self._batch = os.urandom(6).hex()

    def add(self, kind: str, run: str, **fields: object) -> None:
        # Events of one instant are taken in the order of their ids.
        id = f"hook:{self._batch}:{len(self.events):03d}"
        stated = {name: value for name, value in fields.items() if value is not None}
        self.events.append({"id": id, "kind": kind, "run": run, **self._shared, **stated})

    def ask_person(self, run: str, wait: str, call: str | None, reason: str = "permission prompt") -> None:
        self.add("wait_started", run, wait=wait, call=call, blocker="you", blocker_type="human", reason=reason)


def label(value: object) -> str | None:
    return value[:_MAX_NAME] if value and isinstance(value, str) else None
