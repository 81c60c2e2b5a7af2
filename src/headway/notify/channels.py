"""Send a message to a channel. A channel's address is often a secret, so no error quotes it."""

import hmac
import time

import httpx
import msgspec

from headway.config.schema import Channel, expanded
from headway.notify.messages import Message

TIMEOUT_S = 10.0


class Undelivered(Exception):
    """The message was not accepted."""


class Unanswered(Undelivered):
    """The request was sent but not answered, so the message may have arrived."""


def configuration_problem(channel: Channel) -> str | None:
    """Return a problem that would stop every message, without sending one."""
    try:
        for text in filter(None, (channel.url, channel.webhook, channel.secret)):
            expanded(text)
    except ValueError as error:
        return str(error)
    return None


def send(channel: Channel, message: Message) -> None:
    if problem := configuration_problem(channel):
        raise Undelivered(problem)
    if channel.webhook:
        post(channel.webhook, channel.secret, message.id, msgspec.json.encode(message), {})
    else:
        _send_with_apprise(expanded(channel.url or ""), message)


def post(url: str, secret: str | None, id: str, body: bytes, more_headers: dict[str, str]) -> None:
    """Post signed JSON to a webhook. Raise ValueError if the URL or the secret names a variable that is not set."""
    url, secret, timestamp = expanded(url), secret and expanded(secret), str(int(time.time()))
    headers = {"Content-Type": "application/json", "Headway-Id": id, "Headway-Timestamp": timestamp, **more_headers}
    if secret:
        signed = hmac.digest(secret.encode(), f"{timestamp}.".encode() + body, "sha256")
        headers["Headway-Signature"] = f"sha256={signed.hex()}"
    request("POST", url, body, headers)


def request(method: str, url: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> None:
    try:
        with httpx.stream(method, url, content=body, headers=headers, timeout=TIMEOUT_S) as reply:
            status = reply.status_code
    except httpx.TimeoutException as error:
        failure = Undelivered if isinstance(error, httpx.ConnectTimeout) else Unanswered
        raise failure(f"it did not answer within {TIMEOUT_S:.0f} seconds") from None
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise Undelivered("its address is not a valid URL") from None
    except httpx.HTTPError as error:
        failure = Undelivered if isinstance(error, httpx.ConnectError) else Unanswered
        raise failure(f"it could not be reached ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise Undelivered(f"it answered with status {status}")


def _send_with_apprise(url: str, message: Message) -> None:
    import apprise

    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Headway", app_desc="Headway", image_url_mask=""))
    if not service.add(url):
        raise Undelivered("Apprise does not understand its URL")
    kind = {"resolved": "success", "digest": "info", "test": "info"}.get(message.kind, "warning")
    text = apprise.NotifyFormat.TEXT
    if not service.notify(message.text, message.title, notify_type=apprise.NotifyType(kind), body_format=text):
        raise Undelivered("it refused the message or could not be reached; `headway notify test` says more")
