"""Fetch the messages of approved recoveries from the server. Nothing here raises if the server is down."""

import json

from headway.client import JsonObject, credentials, home, transport

TIMEOUT_S = 2.0


class Message:
    def __init__(self, fields: JsonObject) -> None:
        self.id, self.idempotency_key = int(fields["id"]), str(fields["idempotency_key"])
        self.run: tuple[str, str] = fields["operation"], fields["run"]
        self.wait: str | None = fields["wait"]
        self.text: str = fields["message"]


class InboxResponse:
    def __init__(self, fields: JsonObject) -> None:
        self.messages = [Message(each) for each in fields["letters"]]
        self.hold = bool(fields.get("hold"))
        """A message may still come for a run that is about to end. After a peek: a message is ready."""
        self.holds_stops = bool(fields.get("holds_stops"))
        """Some task has `hold_stop`."""


def fetch(
    folder: str, via: str, runs: list[tuple[str, str]], timeout_s: float = TIMEOUT_S, *, peek: bool = False
) -> InboxResponse | None:
    """Take the messages for these (operation, run) pairs. `peek` only asks whether there are any."""
    try:
        return InboxResponse(json.loads(_post(folder, "", {"via": via, "runs": runs, "only_look": peek}, timeout_s)))
    except (ValueError, KeyError, TypeError):
        return None


def acknowledge(folder: str, message: Message, timeout_s: float = TIMEOUT_S) -> None:
    """Confirm that a message arrived. Otherwise the server reports its delivery as in doubt, and never resends it."""
    _post(folder, f"/{message.id}/taken", {"idempotency_key": message.idempotency_key}, timeout_s)


def _post(folder: str, path: str, body: object, timeout_s: float) -> bytes:
    if not (url := home.server_url(folder)):
        return b""
    token = credentials.token_for("writer", folder, url)
    response = transport.post(f"{url}/api/v1/inbox{path}", json.dumps(body).encode(), timeout_s, token)
    return response[1] if response and response[0] == 200 else b""
