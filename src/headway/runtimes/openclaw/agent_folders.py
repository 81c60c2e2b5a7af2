"""Find the databases of agents whose `agentDir` is not the usual folder."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from headway.runtimes.api import File
from headway.runtimes.openclaw.layout import AGENT_DATABASE, CONFIGURATION, STATE_DATABASE, absolute, agent_of
from headway.runtimes.stores.database import StoreError, open_database
from headway.runtimes.tail import signature

# The configuration is JSON5 and holds secrets, so only this one setting is taken from it.
_AGENT_DIR = re.compile(r"""\bagentDir["']?\s*:\s*["']([^"'\n]+)["']""")


def moved_databases(folder: Path) -> list[Path]:
    """Return those that the state folder's configuration or its register of databases names, if they exist."""
    signatures = [signature(folder / name) for name in (CONFIGURATION, STATE_DATABASE, f"{STATE_DATABASE}-wal")]
    # A copy of a state folder still names the original's databases, and has its own.
    return [
        path
        for path in _named_databases(folder, *signatures)
        if signature(path) and not (folder / "agents" / (agent_of(path) or "") / "agent" / AGENT_DATABASE).exists()
    ]


@lru_cache(maxsize=16)
def _named_databases(folder: Path, *_signatures: object) -> list[Path]:
    names: list[str] = []
    with suppress(OSError):
        text = (folder / CONFIGURATION).read_text(encoding="utf-8", errors="replace")
        names += [f"{name}/{AGENT_DATABASE}" for name in _AGENT_DIR.findall(text)]
    # The reader reports a database that cannot be read.
    with suppress(StoreError), open_database(File(folder / STATE_DATABASE, "")) as database:
        names += [str(name) for (name,) in database.rows("agent_databases", "path")]
    return sorted({absolute(folder / os.path.expanduser(name)) for name in names if name.endswith(AGENT_DATABASE)})
