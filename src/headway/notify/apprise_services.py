"""Send through Apprise, which is imported only when a channel uses it.

Paging services keep alerts of their own. Left to its defaults, Apprise would open one for every message, "resolved"
included. So each incident is given a key there, under which its page is opened and closed.
"""

import sys
from functools import lru_cache
from typing import Any, NamedTuple

from headway.notify.messages import DEFAULT_LIMITS, Limits, Message

# The attribute that holds the key, for the services that do not call it `dedup`.
_KEY_ATTRIBUTES = {
    "NotifyJira": "alias",
    "NotifyOpsgenie": "alias",
    "NotifyPagerTree": "thirdparty",
    "NotifySIGNL4": "external_id",
    "NotifySplunk": "entity_id",
}
# Apprise closes these services' alerts only if the same process remembers opening them, and otherwise reports success.
_ENDPOINT_TABLES = {"NotifyJira": "JIRA_API_LOOKUP", "NotifyOpsgenie": "OPSGENIE_API_LOOKUP"}
_TYPES = {"resolved": "success", "digest": "info", "test": "info"}


class Traits(NamedTuple):
    limits: Limits = DEFAULT_LIMITS
    is_pager: bool = False


def load(url: str) -> Any:
    """Return an Apprise object for the URL. It is empty if Apprise does not understand the URL."""
    import apprise

    services = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Headway", app_desc="Headway", image_url_mask=""))
    if not services.add(url):
        services.clear()
    return services


@lru_cache(maxsize=256)
def traits(url: str) -> Traits:
    services = list(load(url))
    total = min([DEFAULT_LIMITS.total, *(each.body_maxlen for each in services if each.body_maxlen > 0)])
    # A service with no title gets it as the first line of the text.
    title = min([DEFAULT_LIMITS.title, total // 2, *(each.title_maxlen for each in services if each.title_maxlen > 0)])
    return Traits(Limits(title, total), any(map(_key_attribute, services)))


def notify(services: Any, message: Message, key: str) -> bool:
    """Send a message, and return whether every service took it. `key` identifies its page on a paging service."""
    return all([_notify_one(service, message, key) for service in services])  # noqa: C419 (each is tried)


def _notify_one(service: Any, message: Message, key: str) -> bool:
    import apprise

    kind = _TYPES.get(message.kind, "warning")
    if attribute := _key_attribute(service):
        setattr(service, attribute, key)
        if message.kind != "resolved":
            kind = "warning"
        elif table := _ENDPOINT_TABLES.get(type(service).__name__):
            return _close_by_alias(service, table, key, message.text)
        else:
            service.action = "map"
    alone, text = apprise.Apprise(service, asset=service.asset), apprise.NotifyFormat.TEXT
    return bool(alone.notify(message.text, message.title, notify_type=apprise.NotifyType(kind), body_format=text))


def _key_attribute(service: Any) -> str | None:
    is_keyed = hasattr(service, "dedup") and hasattr(service, "action")
    return _KEY_ATTRIBUTES.get(type(service).__name__, "dedup" if is_keyed else None)


def _close_by_alias(service: Any, table: str, alias: str, note: str) -> bool:
    plugin = sys.modules[type(service).__module__]
    url, body = f"{getattr(plugin, table)[service.region_name]}/{alias}/close", {"source": "Headway", "note": note}
    return bool(service._fetch(plugin.requests.post, url, body, {"identifierType": "alias"})[0])
