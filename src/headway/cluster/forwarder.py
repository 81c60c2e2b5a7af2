"""The job that makes a monitor a collector: it sends its own log on to a central server. That log is its spool."""

import asyncio
import ssl
import time
from typing import Any, NamedTuple
from urllib.parse import quote

import httpx
import msgspec
from msgspec.structs import replace

from headway.auth.authorize import SERVERS_OWN
from headway.cluster import repository
from headway.detection.fingerprint import to_text
from headway.model.events import Dismissed, Event, Started
from headway.server.monitor import Monitor
from headway.storage import key_value
from headway.storage.queries import decode_terminal

EVENTS_AT_ONCE = 1000
LOOK_EVERY_S = 0.25
SPEAKS_EVERY_S = 4.0
RETRY_AFTER_S = 2.0
TIMEOUT_S = 30.0
CLOCK_DRIFT_IGNORED_S = 0.5


class Upstream(NamedTuple):
    url: str
    token: str | None
    host: str
    """What this host is called there."""


class _Refused(Exception):
    pass


def as_native(event: Event, host: str) -> dict[str, Any]:
    if type(event) is Started:
        event = replace(event, host=host)
    fields = msgspec.to_builtins(event, builtin_types=[bytes])
    for side in ("input", "output"):
        if fingerprint := fields.pop(side, None):
            fields[f"{side}_hash"] = to_text(fingerprint)
    if event.source in SERVERS_OWN:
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
        self._note = f"forwarded:{upstream.url}"
        self._touched: dict[str, None] = {}
        self._spoke_at = -SPEAKS_EVERY_S
        self._behind_s: float | None = None

    async def run(self) -> None:
        monitor = self._monitor
        sent = await monitor.query(lambda connection: key_value.read(connection, self._note, int) or 0)
        while True:
            events, reached = await monitor.query(repository.log_after, sent, EVENTS_AT_ONCE)
            try:
                await self._send([event for event in events if not isinstance(event, Dismissed)])
                if reached != sent:
                    await monitor.write(key_value.write, self._note, sent := reached)
                if len(events) < EVENTS_AT_ONCE and time.monotonic() - self._spoke_at >= SPEAKS_EVERY_S:
                    await self._speak()
            except (httpx.HTTPError, _Refused) as error:
                self._note_fault(str(error) or type(error).__name__)
                await asyncio.sleep(RETRY_AFTER_S)
                continue
            self._note_fault(None)
            await asyncio.sleep(LOOK_EVERY_S if len(events) < EVENTS_AT_ONCE else 0)

    async def _send(self, events: list[Event]) -> None:
        if not events:
            return
        rows = [as_native(event, self._upstream.host) for event in events]
        if self._behind_s is None:
            await self._report({})
        receipt = await self._post(
            f"/api/v1/events?behind_s={self._behind_s:.6f}", msgspec.json.Encoder().encode_lines(rows), "accepted"
        )
        self._touched |= dict.fromkeys(event.operation for event in events)
        for kind in ("rejected", "not_counted"):
            for item in receipt.get(kind, ())[:1]:
                problem = f"the central server did not count all events: {item['cause']}"
                self._monitor.diagnostics.set("upstream", item["cause"], problem)

    async def _speak(self) -> None:
        """Say that this host is alive, and which of its conversations are."""
        recent = list(self._touched)[-EVENTS_AT_ONCE:]
        terminals = {
            operation: replace(decode_terminal(terminal), alive=alive)
            for operation, terminal, alive in await self._monitor.query(repository.live_terminals, recent)
        }
        await self._report({"terminals": terminals})
        # One that is alive now is told of once more when it ends.
        self._touched = {operation: None for operation, terminal in terminals.items() if terminal.alive}
        self._spoke_at = time.monotonic()

    async def _report(self, report: dict[str, Any]) -> None:
        path, asked_at = f"/api/v1/hosts/{quote(self._upstream.host, safe='')}", time.time()
        now = (await self._post(path, msgspec.json.encode(report), "now"))["now"]
        least, most = now - time.time(), now - asked_at
        # One difference for all batches keeps their order. An age for each would vary with the network's delay.
        if self._behind_s is None or not least - CLOCK_DRIFT_IGNORED_S <= self._behind_s <= most:
            self._behind_s = least

    async def _post(self, path: str, body: bytes, expected: str) -> dict[str, Any]:
        reply = await self._client.post(path, content=body)
        try:
            answer = msgspec.json.decode(reply.content, type=dict[str, Any])
        except msgspec.DecodeError:
            answer = {}
        if expected not in answer:
            raise _Refused(f"status {reply.status_code}: {answer.get('detail', 'it does not answer as Headway does')}")
        return answer

    def _note_fault(self, cause: str | None) -> None:
        fault = cause and f"evidence waits here, for the central server does not take it: {cause}"
        self._monitor.diagnostics.set("upstream", None, fault)
