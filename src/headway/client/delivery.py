"""Send events to the server, or spool them if it does not take them in time. Neither failure raises."""

import os
import time

from headway.client import JsonObject, credentials, home, spool, transport

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    Result = Literal["sent", "refused", "spooled", "lost"]

TIMEOUT_S = 0.5
BATCH = 500

# After a 400 or 422 the batch's valid events are stored, and retrying would not help the invalid ones.
_FINAL_STATUSES = (200, 400, 422)


def deliver(events: list[JsonObject], *, folder: str | None = None, timeout_s: float = TIMEOUT_S) -> "Result":
    """Send or spool native events within `timeout_s`. A timeout of 0 spools them at once.

    They may be written to disk, so they must hold fingerprints and no content. An event with no `observed_at`
    (seconds since 1970) is taken to have happened now.
    """
    return _writer_client(folder or home.data_folder()).deliver(events, timeout_s)


def deliver_checks(events: list[JsonObject], token: str | None, *, timeout_s: float = TIMEOUT_S) -> "Result":
    """Deliver check results as a verifier. They use the private spool, since checks in the agents' do not count."""
    folder = home.data_folder()
    url = home.server_url(folder)
    token = token or credentials.local_token("verifier", folder, url or "") or credentials.env_token()
    return _Client(credentials.private_folder(folder), url, token).deliver(events, timeout_s)


def send(events: list[JsonObject], folder: str, timeout_s: float) -> int:
    """Send events that have their `observed_at`, and return how many were taken. The caller spools the rest."""
    return _writer_client(folder).send(events, time.monotonic() + timeout_s)[0]


def writer_token_id(folder: str) -> str:
    """Return the id of the token that this process sends with, or ""."""
    return _writer_client(folder).token_id


def resend(folder: str, *, timeout_s: float = TIMEOUT_S) -> None:
    """Send the spool to the server that HEADWAY_URL names. This folder's own server reads the spool itself."""
    _writer_client(folder).resend(time.monotonic() + timeout_s)


def _writer_client(folder: str) -> "_Client":
    url = home.server_url(folder)
    return _Client(folder, url, credentials.token_for("writer", folder, url or ""))


class _Client:
    """Sends events to one server with one token, and falls back on one folder's spool."""

    def __init__(self, folder: str, url: str | None, token: str | None) -> None:
        self._folder, self._url, self._token = folder, url, token
        self.token_id = credentials.id_of(token or "")

    def deliver(self, events: list[JsonObject], timeout_s: float) -> "Result":
        now, deadline = time.time(), time.monotonic() + timeout_s
        events = [{"observed_at": now, **event} for event in events]
        sent, result = self.send(events, deadline)
        if sent == len(events):
            self.resend(deadline)
            return result
        try:
            spool.write(self._folder, events[sent:], self.token_id)
        except OSError:
            return "lost"
        return "spooled"

    def send(self, events: list[JsonObject], deadline: float) -> "tuple[int, Result]":
        """Post batches until one fails. Return how many events were taken, and whether any was refused."""
        sent, results = 0, set()
        while sent < len(events) and (result := self._post(events[sent : sent + BATCH], deadline)):
            sent += BATCH
            results.add(result)
        return min(sent, len(events)), "refused" if "refused" in results else "sent"

    def resend(self, deadline: float) -> None:
        """Send the files that were refused with another token, then those that wait for a remote server."""
        paths = spool.files(self._folder)[::-1] if os.environ.get("HEADWAY_URL") else []
        if self.token_id:
            refused = spool.files(self._folder, spool.REFUSED)[::-1]
            paths += [path for path in refused if spool.token_id(path) != self.token_id]
        while paths and time.monotonic() < deadline:
            taken: list[str] = []
            events: list[JsonObject] = []
            while paths and len(events) < BATCH:
                if spool.is_growing(path := paths.pop()):
                    continue
                try:
                    events += spool.read(path)
                except OSError:
                    continue
                taken.append(path)
            if events and not self._post(events, deadline):
                return
            for path in taken:
                spool.discard(path)

    def _post(self, events: list[JsonObject], deadline: float) -> "Result | None":
        """Send one batch. Return None if it must be sent again."""
        if not self._url or time.monotonic() >= deadline:
            return None
        now, refusal = time.time(), credentials.refusal_path(self._folder)
        request = spool.to_ndjson([_with_age(event, now) for event in events])
        response = transport.post(f"{self._url}/api/v1/events", request, deadline - time.monotonic(), self._token)
        status, body = response or (0, b"")
        # Another program may have taken the port of a killed server, and answer 200 to anything.
        is_acknowledged = b'"accepted"' in body
        try:
            if status == 403 and is_acknowledged:
                # Set them aside, or they would block everything spooled after them.
                spool.write(self._folder, events, self.token_id, spool.REFUSED)
                return "refused"
            if status in (401, 403):
                os.makedirs(self._folder, 0o700, exist_ok=True)
                spool.discard(refusal)
                home.write_private(refusal, body[:1000])
        except OSError:
            return None
        if status not in _FINAL_STATUSES or not is_acknowledged:
            return None
        spool.discard(refusal)
        return "refused" if b'"not_counted"' in body else "sent"


def _with_age(event: JsonObject, now: float) -> JsonObject:
    """Replace `observed_at` with the event's age, because the server's clock may differ from this host's."""
    sent = dict(event)
    at = sent.pop("observed_at", None)
    if isinstance(at, int | float):
        sent["held_s"] = round(max(now - at, 0.0), 6)
    return sent
