"""The other names that evidence comes under.

A channel may speak of a run before it knows which run that is: a span's parent is exported last, and a wake-up
has an id of its own. Stored evidence keeps the name that it came with, and is renamed on its way to the judge.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from headway.model.events import Event, Joined, Resumed


class Aliases:
    """The first statement about a name stands, and one that would close a circle is ignored."""

    def __init__(self) -> None:
        self.operations: dict[str, str] = {}
        self.runs: dict[tuple[str, str], str] = {}

    def learn(self, events: Iterable[Event]) -> bool:
        """Return whether any name now means something else."""
        links = [event for event in events if isinstance(event, Joined | Resumed)]
        known = len(self.operations), len(self.runs)
        for link in links:
            if isinstance(link, Joined) and link.alias_operation:
                self._join_operation(link.alias_operation, self._true_operation(link.operation))
        if len(self.operations) > known[0]:
            earlier, self.runs = self.runs, {}
            for (operation, alias), run in earlier.items():
                self._join_run(alias, *self.true_name(operation, run))
        for link in links:
            if link.alias:
                self._join_run(link.alias, *self.true_name(link.operation, link.run))
        return known != (len(self.operations), len(self.runs))

    def apply(self, events: list[Event]) -> list[Event]:
        evidence = [event for event in events if type(event) is not Joined]
        return list(map(self._renamed, evidence)) if self.operations or self.runs else evidence

    def true_name(self, operation: str, run: str) -> tuple[str, str]:
        operation = self._true_operation(operation)
        while (operation, run) in self.runs:
            run = self.runs[operation, run]
        return operation, run

    def _true_operation(self, operation: str) -> str:
        while operation in self.operations:
            operation = self.operations[operation]
        return operation

    def _join_operation(self, alias: str, operation: str) -> None:
        if alias != operation:
            self.operations.setdefault(alias, operation)

    def _join_run(self, alias: str, operation: str, run: str) -> None:
        if alias != run:
            self.runs.setdefault((operation, alias), run)

    def _renamed(self, event: Event) -> Event:
        operation, run = name = self.true_name(event.operation, event.run)
        return event if name == (event.operation, event.run) else replace(event, operation=operation, run=run)


def by_true_operation(events: Iterable[Event]) -> dict[str, list[Event]]:
    """A whole body of evidence under its true names, in the order of observation."""
    aliases, ordered = Aliases(), sorted(events, key=lambda event: event.observed_at)
    aliases.learn(ordered)
    found: dict[str, list[Event]] = {}
    for event in aliases.apply(ordered):
        found.setdefault(event.operation, []).append(event)
    return found
