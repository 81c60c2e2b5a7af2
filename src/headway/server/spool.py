"""The jobs that empty the spool and drop old history."""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from headway.auth import ownership, tokens
from headway.auth.authorize import Sender
from headway.auth.principals import LOCAL_VERIFIER, LOCAL_WRITER, Principal, Principals
from headway.client import credentials, spool
from headway.runtimes.body_limits import TooLarge
from headway.server import clock
from headway.server.ingest import Door
from headway.server.monitor import Monitor

SPOOL_EVERY_S = 1.0
SPOOL_FILES_AT_ONCE = 200
RETENTION_EVERY_S = 3600.0
CLAIM_AWAITS_EVIDENCE_S = 600.0

_log = logging.getLogger(__name__)


async def drain_spool(monitor: Monitor) -> None:
    """Take in what hooks, the SDK and `headway run` left on disk while the server was away or slow."""
    door, private = Door(monitor), Path(credentials.private_folder(str(monitor.data)))
    while True:
        # Listed first and read last, so that no check overtakes the claim that it tests.
        checks = sorted(private.glob("spool/*.ndjson"))
        waiting = sorted(monitor.data.glob("spool/*.ndjson")) + checks
        for start in range(0, len(waiting), SPOOL_FILES_AT_ONCE):
            callers = Principals(await monitor.query(tokens.every))
            senders = {
                path: Sender(LOCAL_VERIFIER if path.is_relative_to(private) else _writer_of(path, callers), callers)
                for path in waiting[start : start + SPOOL_FILES_AT_ONCE]
            }
            for path in await monitor.take_in(partial(_read_spooled, monitor, door, senders), derived=False):
                path.unlink(missing_ok=True)
        await asyncio.sleep(SPOOL_EVERY_S)


def _writer_of(path: Path, callers: Principals) -> Principal:
    """A run must not change hands for having been spooled. A file's name proves too little to verify by, though."""
    holder = callers.by_id.get(spool.token_id(path.name))
    return replace(holder, roles=LOCAL_WRITER.roles) if holder and "writer" in holder.roles else LOCAL_WRITER


def _read_spooled(monitor: Monitor, door: Door, senders: dict[Path, Sender]) -> list[Path]:
    """Return the files that were read whole. One with a bad line is set aside, so that nothing is lost."""
    whole = []
    for path, sender in senders.items():
        try:
            receipt = door.take_events(sender, path.read_bytes(), clock.now(), clock.ahead_s())
            first = min(receipt.rejected + receipt.forbidden, default=None)
            cause = first and f"line {first.line}: {first.cause}"
        except FileNotFoundError:
            continue
        except (OSError, TooLarge) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
        if cause is None:
            whole.append(path)
            continue
        problem = f"the spooled file {path.name} is kept as {path.stem}.bad: {cause}"
        _log.warning(problem)
        monitor.desk.problems.append(problem)
        with suppress(OSError):
            path.rename(path.with_suffix(".bad"))
    return whole


async def drop_old_history(monitor: Monitor) -> None:
    while True:
        retention_s = monitor.config.retention_s
        # Waiting first gives the follower time to find out which conversations are still alive.
        await asyncio.sleep(min(max(retention_s / 10, 1), 60))
        while await monitor.at_desk(monitor.desk.drop_expired, clock.now() - retention_s):
            pass
        await monitor.write(ownership.drop_unused, clock.now() - CLAIM_AWAITS_EVIDENCE_S)
        await asyncio.sleep(min(retention_s / 10, RETENTION_EVERY_S))
