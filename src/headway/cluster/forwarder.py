"""A collector's job: forward its event log to the upstream server. The log doubles as its spool."""

import asyncio
import ssl
import time
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import httpx
import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from headway.auth.authorize import SERVER_SOURCES
from headway.auth.guests import is_guest
from headway.client import credentials
from headway.cluster import repository
from headway.cluster.hosts import HostReply, HostReport
from headway.detection.fingerprint import to_text
from headway.engine.explain import counted
from headway.model.events import Dismissed, Event, Instant, MonitorBlind, Started
from headway.server import clock
from headway.server.diagnostics import error_detail
from headway.server.monitor import Monitor
from headway.server.parse_events import Receipt
from headway.storage import key_value

EVENTS_AT_ONCE = 1000
POLL_S = 0.25
REPORT_EVERY_S = 4.0
RETRY_AFTER_S = 2.0
TIMEOUT_S = 30.0
CLOCK_DRIFT_IGNORED_S = 0.5

Reply = TypeVar("Reply")


class Upstream(NamedTuple):
    url: str
    token: str | None
    host: str
    """This host's name on the upstream server."""


def as_native(event: Event, host: str) -> dict[str, Any]:
    if type(event) is Started and not is_guest(event.host):
        event = replace(event, host=host)
    fields = msgspec.to_builtins(event, builtin_types=[bytes])
    for side in ("input", "output"):
        if fingerprint := fields.pop(side, None):
            fields[f"{side}_hash"] = to_text(fingerprint)
    if event.source in SERVER_SOURCES:
        fields["source"] = f"headway/collector/{event.source.rpartition('/')[2]}"
    return {name: value for name, value in fields.items() if value is not None}


async def forward(monitor: Monitor, upstream: Upstream) -> None:
    headers = {"Authorization": f"Bearer {upstream.token}"} if upstream.token else None
    trusted = ssl.create_default_context()
    async with httpx.AsyncClient(
        base_url=upstream.url, headers=headers, timeout=TIMEOUT_S, verify=trusted, trust_env=False
    ) as client:
        await _Forwarder(monitor, client, upstream).run()


class _Refused(msgspec.Struct):
    """The events that the upstream server did not take, or did not count."""

    after: int
    """They come after this row of the log."""
    token_id: str
    cause: str = ""
    events: int = 0
    last_at: Instant = 0.0


class _Forwarder:
    def __init__(self, monitor: Monitor, client: httpx.AsyncClient, upstream: Upstream) -> None:
        self._monitor, self._client, self._upstream = monitor, client, upstream
        self._token_id = credentials.id_of(upstream.token or "")
        self._sent = 0
        """The last row of the log that the server has answered for."""
        self._refused: _Refused | None = None
        self._database: str | None = None
        """The id of the server's database that took them."""
        self._recent: dict[str, None] = {}
        self._reported_at = -REPORT_EVERY_S
        self._behind_s: float | None = None

    async def run(self) -> None:
        await self._monitor.query(self._load)
        while True:
            self._show_refused()
            try:
                has_more = await self._forward_some()
            except httpx.HTTPError as error:
                self._set_problem(str(error) or type(error).__name__)
                await asyncio.sleep(RETRY_AFTER_S)
                continue
            self._set_problem(None)
            await asyncio.sleep(0 if has_more else POLL_S)

    def _load(self, connection: sa.Connection) -> None:
        url = self._upstream.url
        self._sent = key_value.read(connection, f"forwarded:{url}", int) or 0
        saved = key_value.read(connection, f"upstream:{url}", tuple[str | None, _Refused | None])
        self._database, self._refused = saved or (None, None)
        if self._refused and self._refused.token_id != self._token_id:
            self._sent, self._refused = self._refused.after, None

    def _save(self, connection: sa.Connection) -> None:
        key_value.write(connection, f"forwarded:{self._upstream.url}", self._sent)
        key_value.write(connection, f"upstream:{self._upstream.url}", (self._database, self._refused))

    async def _forward_some(self) -> bool:
        """Send the next events, and return whether more are waiting."""
        if self._behind_s is None:
            await self._report(HostReport())
        events, reached = await self._monitor.query(repository.log_after, self._sent, EVENTS_AT_ONCE)
        await self._send([event for event in events if not isinstance(event, Dismissed | MonitorBlind)])
        if reached != self._sent:
            self._sent = reached
            await self._monitor.write(self._save)
        if len(events) < EVENTS_AT_ONCE and time.monotonic() - self._reported_at >= REPORT_EVERY_S:
            await self._report_terminals()
        return len(events) == EVENTS_AT_ONCE

    async def _send(self, events: list[Event]) -> None:
        """Post events. Refused ones are noted and passed, or one run's would hold up all of this host's."""
        if not events:
            return
        body = msgspec.json.Encoder().encode_lines([as_native(event, self._upstream.host) for event in events])
        receipt = await self._post(f"/api/v1/events?behind_s={self._behind_s:.6f}", body, Receipt)
        self._recent |= dict.fromkeys(event.operation for event in events)
        if refusals := receipt.forbidden + receipt.rejected + receipt.not_counted:
            self._refused = refused = self._refused or _Refused(self._sent, self._token_id)
            refused.events += len(events) - receipt.accepted + len(receipt.not_counted)
            refused.cause, refused.last_at = refusals[0].cause, clock.now()

    def _show_refused(self) -> None:
        diagnostics, refused = self._monitor.diagnostics, self._refused
        if refused and clock.now() - refused.last_at < self._monitor.config.retention_s:
            problem = (
                f"the central server refused {counted(refused.events, 'event')}: {refused.cause}."
                " They are sent again when this collector starts with another token"
            )
            diagnostics.set("upstream", "refused", problem, log=not diagnostics.get("upstream", "refused"))
        else:
            self._refused = None
            diagnostics.clear("upstream", "refused")

    async def _report_terminals(self) -> None:
        """Report that this host is alive, and which of its conversations are."""
        terminals = await self._monitor.query(repository.live_terminals, list(self._recent)[-EVENTS_AT_ONCE:])
        await self._report(HostReport(terminals))
        # A live conversation is reported once more when it ends.
        self._recent = {operation: None for operation, terminal in terminals.items() if terminal.alive}
        self._reported_at = time.monotonic()

    async def _report(self, report: HostReport) -> None:
        """Post a report, and estimate from the reply how far this host's clock is behind the server's."""
        path, asked_at = f"/api/v1/hosts/{quote(self._upstream.host, safe='')}", time.time()
        reply = await self._post(path, msgspec.json.encode(report), HostReply)
        least, most = reply.now - time.time(), reply.now - asked_at
        # A steady offset keeps batches in order. A new estimate for each would vary with the network's delay.
        if self._behind_s is None or not least - CLOCK_DRIFT_IGNORED_S <= self._behind_s <= most:
            self._behind_s = least
        if reply.database != self._database:
            if self._database is not None:
                self._sent, self._refused = 0, None
            self._database = reply.database
            await self._monitor.write(self._save)

    async def _post(self, path: str, body: bytes, expected: type[Reply]) -> Reply:
        reply = await self._client.post(path, content=body)
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(reply.content, type=expected)
        cause = error_detail(reply.content, "it does not answer as Headway does")
        raise httpx.HTTPError(f"status {reply.status_code}: {cause}")

    def _set_problem(self, cause: str | None) -> None:
        problem = cause and f"evidence waits here, because the central server does not take it: {cause}"
        self._monitor.diagnostics.set("upstream", None, problem)
