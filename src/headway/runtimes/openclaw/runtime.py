"""Find OpenClaw's files, and tell which state folder each belongs to."""

import os
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from headway.model.events import Instant
from headway.runtimes.openclaw.reader import STATE_DATABASE, Home, agent_of, as_laid_out
from headway.runtimes.openclaw.stores import AGENT_DATABASE, INDEX, is_trajectory, is_transcript_name
from headway.runtimes.openclaw.turn import RUNTIME
from headway.runtimes.reader import LogReader, ReadContext, Sample


def state_folder() -> Path:
    if stated := os.environ.get("OPENCLAW_STATE_DIR"):
        return Path(stated).expanduser()
    profile = os.environ.get("OPENCLAW_PROFILE", "")
    name = ".openclaw" if profile in ("", "default") else f".openclaw-{profile}"
    return Path(os.environ.get("OPENCLAW_HOME") or "~").expanduser() / name


def is_database(path: Path) -> bool:
    """By name alone: one that is half written must still be reported, and no other program's is ever opened."""
    return path.name.startswith("openclaw") and path.suffix == ".sqlite"


class OpenClawSource:
    name = RUNTIME

    def __init__(self, intake: ReadContext) -> None:
        self._intake = intake
        self._since: dict[Path, Instant] = {}

    def usual_folders(self) -> list[Path]:
        return [state_folder() / "agents", state_folder() / "state"]

    def recent_files(self, since: Instant) -> Iterable[Path]:
        """The databases whatever their age, for a gateway that has stopped misses its jobs without writing."""
        folder = as_laid_out(state_folder())
        # One database holds years of sessions, so its log has to know what counts as recent.
        self._since[folder] = min(since, self._since.get(folder, since))
        found = [*folder.glob(str(STATE_DATABASE)), *folder.glob(f"agents/*/agent/{AGENT_DATABASE}")]
        for path in folder.glob("agents/*/sessions/*"):
            with suppress(OSError):
                if (path.name == INDEX or is_transcript_name(path.name)) and path.stat().st_mtime >= since:
                    found.append(path)
        return found

    def log_key(self, sample: Sample) -> Hashable | None:
        path = as_laid_out(sample.file.path)
        in_place = agent_of(path) is not None
        if is_database(path) and path.parent.name == STATE_DATABASE.parent.name:
            return path.parents[1]
        if is_database(path) or (in_place and path.name == INDEX) or any(map(_is_ours, sample.records)):
            return path.parents[3] if in_place else path.parent
        return None

    def open(self, key: Hashable) -> LogReader:
        assert isinstance(key, Path)
        return Home(key, self._intake, lambda: self._since.get(key, 0.0))


def _is_ours(record: dict[str, object]) -> bool:
    if record.get("type") == "message":
        return isinstance(record.get("message"), dict) and "parentId" in record
    is_header = record.get("type") == "session" and record.keys() >= {"id", "timestamp", "cwd"}
    return is_header or is_trajectory(record)
