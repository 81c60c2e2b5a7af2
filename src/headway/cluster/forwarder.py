"""A collector's job: forward its event log to the upstream server. The log doubles as its spool."""

import asyncio
import ssl
import time
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from msgspec.structs import replace

from headway.auth.authorize import SERVER_SOURCES
from headway.cluster import repository
from headway.cluster.hosts import HostReply, HostReport
from headway.detection.fingerprint import to_text
from headway.model.events import Dismissed, Event, Started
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
    if type(event) is Started:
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


class _Forwarder:
    def __init__(self, monitor: Monitor, client: httpx.AsyncClient, upstream: Upstream) -> None:
        self._monitor, self._client, self._upstream = monitor, client, upstream
        self._checkpoint = f"forwarded:{upstream.url}"
        self._recent: dict[str, None] = {}
        self._reported_at = -REPORT_EVERY_S
        self._behind_s: float | None = None

    async def run(self) -> None:
        monitor = self._monitor
        sent = await monitor.query(lambda connection: key_value.read(connection, self._checkpoint, int) or 0)
        while True:
            events, reached = await monitor.query(repository.log_after, sent, EVENTS_AT_ONCE)
            try:
                await self._send([event for event in events if not isinstance(event, Dismissed)])
                if reached != sent:
                    await monitor.write(key_value.write, self._checkpoint, sent := reached)
                if len(events) < EVENTS_AT_ONCE and time.monotonic() - self._reported_at >= REPORT_EVERY_S:
                    await self._report_terminals()
            except httpx.HTTPError as error:
                self._set_problem(str(error) or type(error).__name__)
                await asyncio.sleep(RETRY_AFTER_S)
                continue
            self._set_problem(None)
            await asyncio.sleep(POLL_S if len(events) < EVENTS_AT_ONCE else 0)

    async def _send(self, events: list[Event]) -> None:
        if not events:
            return
        rows = [as_native(event, self._upstream.host) for event in events]
        if self._behind_s is None:
            await self._report(HostReport())
        body = msgspec.json.Encoder().encode_lines(rows)
        receipt = await self._post(f"/api/v1/events?behind_s={self._behind_s:.6f}", body, Receipt)
        self._recent |= dict.fromkeys(event.operation for event in events)
        for item in receipt.rejected[:1] + receipt.not_counted[:1]:
            problem = f"the central server did not count all events: {item.cause}"
            self._monitor.diagnostics.set("upstream", item.cause, problem)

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
        now = (await self._post(path, msgspec.json.encode(report), HostReply)).now
        least, most = now - time.time(), now - asked_at
        # A steady offset keeps batches in order. A new estimate for each would vary with the network's delay.
        if self._behind_s is None or not least - CLOCK_DRIFT_IGNORED_S <= self._behind_s <= most:
            self._behind_s = least

    async def _post(self, path: str, body: bytes, expected: type[Reply]) -> Reply:
        reply = await self._client.post(path, content=body)
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(reply.content, type=expected)
        cause = error_detail(reply.content, "it does not answer as Headway does")
        raise httpx.HTTPError(f"status {reply.status_code}: {cause}")

    def _set_problem(self, cause: str | None) -> None:
        problem = cause and f"evidence waits here, because the central server does not take it: {cause}"
        self._monitor.diagnostics.set("upstream", None, problem)
