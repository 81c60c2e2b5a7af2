"""Collect the native events that one hook payload gives."""

import os


class Reporter:
    """The events have no sequence numbers: a killed hook would leave a gap, and make a healthy run uncertain."""

    def __init__(self, source: str, session_id: str, at: float) -> None:
        self.at = at
        self.events: list[dict[str, object]] = []
        self._envelope = {"operation": session_id, "source": source, "event_at": at, "observed_at": at}
        self._id_prefix = os.urandom(6).hex()

    def add(self, kind: str, run: str, **fields: object) -> None:
        # Events with the same time are ordered by id.
        id = f"hook:{self._id_prefix}:{len(self.events):03d}"
        present = {name: value for name, value in fields.items() if value is not None}
        self.events.append({"id": id, "kind": kind, "run": run, **self._envelope, **present})

    def wait_for_user(self, run: str, wait: str, call: str | None, reason: str = "permission prompt") -> None:
        self.add("wait_started", run, wait=wait, call=call, blocker="you", blocker_type="human", reason=reason)

    def wait_for_child(self, run: str, wait: str, child: str, call: str | None = None) -> None:
        self.add("wait_started", run, wait=wait, call=call, blocker=child, blocker_type="agent", reason="its result")
