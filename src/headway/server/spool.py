"""Ingest what hooks, the SDK and `headway run` left on disk while the server was down or slow."""

import asyncio
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from headway.auth import tokens
from headway.auth.authorize import Sender
from headway.auth.principals import LOCAL_VERIFIER, LOCAL_WRITER, Principal, Principals
from headway.client import credentials, spool
from headway.runtimes.body_limits import TooLarge
from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.receive import EvidenceReceiver

POLL_S = 1.0
FILES_AT_ONCE = 200


async def drain_spool(monitor: Monitor, receiver: EvidenceReceiver) -> None:
    private = Path(credentials.private_folder(str(monitor.data)))
    while True:
        # Listed first and read last, so that no check overtakes the claim that it tests.
        checks = sorted(private.glob("spool/*.ndjson"))
        waiting = sorted(monitor.data.glob("spool/*.ndjson")) + checks
        for start in range(0, len(waiting), FILES_AT_ONCE):
            principals = Principals(await monitor.query(tokens.list_tokens))
            senders = {
                path: Sender(
                    LOCAL_VERIFIER if path.is_relative_to(private) else _writer_of(path, principals), principals
                )
                for path in waiting[start : start + FILES_AT_ONCE]
            }
            await _ingest_files(monitor, receiver, senders)
        await asyncio.sleep(POLL_S)


def _writer_of(path: Path, principals: Principals) -> Principal:
    """Return who spooled a file, so that a run keeps its owner. A file's name proves too little to verify by."""
    holder = principals.by_id.get(spool.token_id(path.name))
    return replace(holder, roles=LOCAL_WRITER.roles) if holder and "writer" in holder.roles else LOCAL_WRITER


async def _ingest_files(monitor: Monitor, receiver: EvidenceReceiver, senders: dict[Path, Sender]) -> None:
    """Commit the files together. Delete each that was read whole, and set aside one with a bad line."""
    bodies, causes = {}, {}
    for path in senders:
        try:
            bodies[path] = path.read_bytes()
        except FileNotFoundError:
            continue
        except OSError as error:
            causes[path] = error.strerror
    receipts = await receiver.add_spooled([(senders[path], body) for path, body in bodies.items()], clock.offset_s())
    for path, receipt in zip(bodies, receipts, strict=True):
        if isinstance(receipt, TooLarge):
            causes[path] = str(receipt)
        elif first := min(receipt.rejected + receipt.forbidden, default=None):
            causes[path] = f"line {first.line}: {first.cause}"
        else:
            path.unlink(missing_ok=True)
    for path, cause in causes.items():
        monitor.diagnostics.set("spool", path.name, f"the spooled file {path.name} is kept as {path.stem}.bad: {cause}")
        with suppress(OSError):
            path.rename(path.with_suffix(".bad"))
