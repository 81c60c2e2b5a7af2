"""Send one event for a shell script."""

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from headway.client import home
from headway.client.delivery import deliver
from headway.client.spool import to_ndjson
from headway.model.events import ContractBound, Event, OutcomeChecked
from headway.runtimes.api import Environment, File
from headway.runtimes.native.fields import normalised
from headway.runtimes.native.reader import NativeReader, to_event
from headway.wrapper import INBOX_VARIABLE

SOURCE = "headway/emit"


def send(fields: dict[str, Any], *, artifact: Path | None = None) -> bool:
    """Send an event, and return whether a server or the spool has it. Raise ValueError if it is invalid."""
    now = time.time()
    event = normalised({"id": f"emit:{os.urandom(8).hex()}", "source": SOURCE, "event_at": now, **fields})
    if artifact:
        event["artifact_hash"] = _keyed_hash(artifact)
    event["observed_at"] = now
    to_event(dict(event), Environment())
    if inbox := os.environ.get(INBOX_VARIABLE):
        # The file is never created here: a script that outlives its wrapper must leave no file behind.
        with suppress(OSError), open(os.open(inbox, os.O_WRONLY | os.O_APPEND), "wb", buffering=0) as file:
            file.write(to_ndjson([event]))
    return deliver([event]) != "lost"


def emitted(inbox: Path) -> list[Event]:
    """Return the events that a wrapped command emitted, less checks and contracts: it cannot verify itself."""
    reader = NativeReader(Environment())
    reader.add(File(inbox, "inbox"))
    batch = reader.read()
    while batch.has_more:
        batch.extend(reader.read())
    own = (event for event in batch.events if event.source == SOURCE)
    return [event for event in own if not isinstance(event, OutcomeChecked | ContractBound)]


def _keyed_hash(path: Path) -> str:
    try:
        key = home.key(home.data_folder())[:64]
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: hashlib.blake2b(key=key, digest_size=12)).hexdigest()
    except OSError as error:
        raise ValueError(f"{error.filename}: {error.strerror}") from None
