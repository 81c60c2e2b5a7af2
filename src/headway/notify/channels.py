"""Send a message to a channel. A channel's address is often a secret, so no error quotes it."""

import hmac
import time

import httpx
import msgspec

from headway.config.schema import Channel, expanded
from headway.notify import apprise_services, messages
from headway.notify.apprise_services import Traits
from headway.notify.messages import Message

TIMEOUT_S = 10.0
SHORTENED_AFTER_ATTEMPTS = 8

_REFUSED_CONTENT = (400, 413, 422)


class Undelivered(Exception):
    """The message was not accepted."""


class Unanswered(Undelivered):
    """The request was sent but not answered, so the message may have arrived."""


class Refused(Undelivered):
    """The receiver works, but does not take this message."""


def traits_of(channel: Channel) -> Traits:
    return (
        apprise_services.traits(expanded(channel.url))
        if channel.url and not configuration_problem(channel)
        else Traits()
    )


def configuration_problem(channel: Channel) -> str | None:
    """Return a problem that would stop every message, without sending one."""
    try:
        for text in filter(None, (channel.url, channel.webhook, channel.secret)):
            expanded(text)
    except ValueError as error:
        return str(error)
    return None


def send_or_shorten(channel: Channel, message: Message, link: str | None, attempts: int) -> None:
    """Send a message. If its size or its words may be why it fails, send a brief one that says where to look."""
    try:
        send(channel, message)
    except Undelivered as error:
        # Most services give no reason that tells a refusal from an outage.
        if not isinstance(error, Refused) and attempts < SHORTENED_AFTER_ATTEMPTS:
            raise
        try:
            send(channel, messages.brief(message, link, traits_of(channel).limits), messages.page_key(message))
        except Undelivered as again:
            raise (error if isinstance(error, Unanswered) else again) from None


def send(channel: Channel, message: Message, page_key: str | None = None) -> None:
    if problem := configuration_problem(channel):
        raise Undelivered(problem)
    if channel.webhook:
        post(channel.webhook, channel.secret, message.id, msgspec.json.encode(message), {})
    elif not (services := apprise_services.load(expanded(channel.url or ""))):
        raise Undelivered("Apprise does not understand its URL")
    elif not apprise_services.notify(services, message, page_key or messages.page_key(message)):
        raise Undelivered("it refused the message or could not be reached; `headway notify test` says more")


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
        raise (Refused if status in _REFUSED_CONTENT else Undelivered)(f"it answered with status {status}")
