"""The Codex runtime: where its rollouts are, and how to recognise one."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from glob import escape
from pathlib import Path

import msgspec

from headway.model.events import Instant
from headway.model.parsing import label
from headway.model.records import Process
from headway.runtimes.api import BatchBuilder, Environment, LogReader, Sample
from headway.runtimes.capabilities import Finding, HookInstaller, TelemetryMapper
from headway.runtimes.codex import ARCHIVE, HOOK_SOURCE, RESUME, RUNTIME, SUFFIXES, home_folder
from headway.runtimes.codex.lock import Holders, locks_in
from headway.runtimes.codex.records import Payload, operation_of
from headway.runtimes.coverage import YES, Coverage, Support
from headway.runtimes.tail import changed_since


class CodexRuntime:
    name = RUNTIME
    has_portable_readers = True
    resume_commands = (RESUME,)
    title = "Codex"
    coverage = Coverage(
        tested="0.177.3",
        questions=YES,
        permissions=Support("hooks", "otherwise only a request to leave the sandbox is inferred, after 20 s or more"),
        subagents=YES,
        killed=Support("partly", "on Linux only, and not always if the server was down at the time"),
        cost=YES,
        receipts=YES,
        resume=YES,
        messages=Support("hooks"),
    )
    hook_source = HOOK_SOURCE
    variables = ("CODEX_HOME",)

    def __init__(self) -> None:
        self._holders = Holders()

    def folders(self) -> list[Path]:
        return [Path(home_folder(), "sessions"), Path(home_folder(), ARCHIVE)]

    def log_paths(self, since: Instant) -> Iterable[Path]:
        # A resumed thread stays in the folder of the day that it began, so no folder is too old.
        found = (path for folder in self.folders() for path in folder.rglob("rollout-*.jsonl*"))
        paths = [path for path in found if path.name.endswith(SUFFIXES)]
        locked = [lock.stem for lock in locks_in(Path(home_folder()))]
        return {*changed_since(paths, since), *(path for thread in locked for path in paths if thread in path.name)}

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

    def process_logs(self, is_wanted: Callable[[Process], bool]) -> Iterable[str]:
        """A short run may close its rollout before anyone sees it open, but its lock is quick to find."""
        for thread, pid in self._holders.in_home(Path(home_folder())).items():
            if is_wanted(Process(pid)):
                yield f"{escape(str(self.folders()[0]))}/*/*/*/rollout-*-{escape(thread)}*.jsonl"

    def telemetry_mapper(self, batch: BatchBuilder, followed: Container[str]) -> TelemetryMapper:
        from headway.runtimes.codex.telemetry import CodexMapper

        return CodexMapper(batch, followed)

    def hook_installer(self) -> HookInstaller:
        from headway.runtimes.codex import install

        return install

    def diagnose(self, last_seen: Mapping[str, datetime]) -> Iterable[Finding]:
        from headway.runtimes.codex.install import diagnose_hooks

        return [diagnose_hooks(last_seen)]
