"""The titles of runs, and the names of their failing tests.

They are content: they stay on the host that read them, and out of every event and table.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from headway.engine.aliases import Aliases
from headway.model.events import RunKey
from headway.model.records import RunRecord

NAMES_KEPT, FAILED_RUNS_KEPT = 10, 1000
SEPARATOR = " \u203a "
"""Stands between a conversation's title and the opening words of a later prompt."""


class Titles:
    """One thread may change it while others read it."""

    def __init__(self, titles: Mapping[RunKey, str] | None = None, aliases: Mapping[RunKey, RunKey] | None = None):
        self.by_operation: dict[str, dict[str, str]] = {}
        """By the names that the logs use, the operation that changed last at the end."""
        self.aliases = dict(aliases or {})
        """By a run's true name, the one that its log uses."""
        self.failures: dict[RunKey, dict[str, list[str]]] = {}
        """By a run's true name and its check, the failing tests or the files concerned."""
        self.changes = 0
        self.update(titles or {})

    def __bool__(self) -> bool:
        return bool(self.by_operation)

    def get(self, key: RunKey) -> str | None:
        return self._logged(key) or (self._logged(alias) if (alias := self.aliases.get(key)) else None)

    def _logged(self, key: RunKey) -> str | None:
        return self.by_operation.get(key[0], {}).get(key[1])

    def add_to(self, run: RunRecord) -> RunRecord:
        if names := self.failures.get(run.key):
            run = replace(run, checks=[replace(each, names=names.get(each.check, [])) for each in run.checks])
        return replace(run, title=title) if (title := self.get(run.key)) else run

    def name_failures(self, key: RunKey, check: str, names: Sequence[str]) -> None:
        if names or key in self.failures:
            self.failures[key] = self.failures.pop(key, {}) | {check: list(names[:NAMES_KEPT])}
            self.changes += 1
        if len(self.failures) > FAILED_RUNS_KEPT:
            del self.failures[next(iter(self.failures))]

    def all(self) -> dict[RunKey, str]:
        """Return every title, under the name that its log uses and under its run's true name."""
        found = {(name, run): title for name, runs in self.by_operation.copy().items() for run, title in runs.items()}
        return found | {key: title for key in self.aliases.copy() if (title := self.get(key))}

    def update(self, titles: Mapping[RunKey, str]) -> None:
        changed: dict[str, dict[str, str]] = {}
        for (operation, run), title in titles.items():
            changed.setdefault(operation, {})[run] = title
        for operation, runs in changed.items():
            self.by_operation[operation] = self.by_operation.pop(operation, {}) | runs
            self.changes += 1

    def learn_aliases(self, aliases: Aliases) -> None:
        """Note which titled runs a judge knows by another name, such as a conversation inside a wrapped run."""
        if not self:
            return
        # In the order of joining, so that a command with several conversations is always titled by its first.
        for operation in dict.fromkeys([*aliases.operations, *(operation for operation, _ in aliases.runs)]):
            for run in self.by_operation.get(operation, ()):
                if (true := aliases.true_name(operation, run)) != (operation, run) and true not in self.aliases:
                    self.aliases[true] = operation, run
                    self.changes += 1

    def forget(self, operations: Iterable[str]) -> None:
        gone = set(operations)
        if gone and any(operation in gone for operation, _ in self.failures):
            self.failures = {key: names for key, names in self.failures.items() if key[0] not in gone}
            self.changes += 1
        if dropped := [name for name in gone if self.by_operation.pop(name, None)]:
            self.aliases = {true: alias for true, alias in self.aliases.items() if alias[0] in self.by_operation}
            self.changes += len(dropped)

    def keep_latest(self, operations: int) -> None:
        self.forget(islice(self.by_operation, max(len(self.by_operation) - operations, 0)))
