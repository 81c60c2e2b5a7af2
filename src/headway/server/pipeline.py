"""The stages between evidence and verdicts, joined together. All of it belongs to the writer's thread."""

from collections.abc import Callable
from typing import Any

from headway.engine.titles import Titles
from headway.model.events import Instant, RunKey
from headway.server.config_history import ConfigHistory
from headway.server.diagnostics import Diagnostics
from headway.server.downtime import Downtime
from headway.server.evaluator import Evaluator
from headway.server.ingest import Ingestor
from headway.server.judge_cache import JudgeCache
from headway.storage.database import Database


class Pipeline:
    """What a feature is built from. It has no thread and no clock, so a test can drive it step by step."""

    def __init__(self, database: Database, configs: ConfigHistory, diagnostics: Diagnostics, now: Instant) -> None:
        self.database, self.configs, self.diagnostics = database, configs, diagnostics
        self.folders: dict[RunKey, str] = {}
        """Where each run works, as its log says. These are private paths, which never enter an event or a reply."""
        self.titles = Titles()
        self.followed: set[str] = set()
        """The operations whose own log is read."""
        self.downtime = Downtime(database, now)
        self.judges = JudgeCache(self.downtime.blind, is_shared=database.is_shared)
        self.ingestor = Ingestor(database, self.downtime)
        self.ingestor.listeners += [self.judges.on_append, self.downtime.on_append]
        self.evaluator = Evaluator(database, self.ingestor, self.judges, self.downtime, configs, diagnostics)


OnWriter = Callable[[Callable[[Pipeline, Instant], Any]], Any]
"""Calls a function on the writer's thread, and waits for its result."""
