"""The Codex runtime: where its rollouts are, and how to recognise one."""

import os
from collections.abc import Container, Hashable, Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from headway.model.events import Instant
from headway.model.parsing import label
from headway.runtimes.api import BatchBuilder, Environment, LogReader, Sample
from headway.runtimes.capabilities import TelemetryMapper
from headway.runtimes.codex import ARCHIVE, RESUME, RUNTIME, SUFFIXES
from headway.runtimes.codex.records import Payload, operation_of
from headway.runtimes.tail import changed_since


class CodexRuntime:
    name = RUNTIME
    resume_commands = (RESUME,)
    variables = ("CODEX_HOME",)

    def folders(self) -> list[Path]:
        home = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
        return [home / "sessions", home / ARCHIVE]

    def log_paths(self, since: Instant) -> Iterable[Path]:
        # A resumed thread stays in the folder of the day that it began, so no folder is too old.
        paths = (path for folder in self.folders() for path in folder.rglob("rollout-*.jsonl*"))
        return changed_since((path for path in paths if path.name.endswith(SUFFIXES)), since)

    def detect(self, sample: Sample) -> Hashable | None:
        """Return the root thread's id, or an empty key for a rollout that names no thread."""
        for record in sample.records:
            if record.get("type") == "session_meta":
                with suppress(msgspec.ValidationError):
                    if label((meta := msgspec.convert(record.get("payload"), Payload)).id):
                        return operation_of(meta)
        is_rollout = any(r.get("type") in ("response_item", "event_msg") and "payload" in r for r in sample.records)
        return "" if sample.is_whole and is_rollout else None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        # Imported late, so that a check of other logs starts faster.
        from headway.runtimes.codex.reader import RolloutReader

        return RolloutReader(environment)

    def telemetry_mapper(self, batch: BatchBuilder, followed: Container[str]) -> TelemetryMapper:
        from headway.runtimes.codex.telemetry import CodexMapper

        return CodexMapper(batch, followed)
