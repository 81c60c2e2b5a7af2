"""Rename events that arrived under another name for their run or operation.

A source may report on a run before it knows which run that is: a span's parent is exported last, and a wake-up has
an id of its own. Stored events keep the name that they arrived with, and are renamed on their way to the judge.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from headway.model.events import Event, Joined, Resumed, RunKey


class Aliases:
    """Maps aliases to true names. The first link for a name wins, and a link that would form a cycle is ignored."""

    def __init__(self) -> None:
        self.operations: dict[str, str] = {}
        self.runs: dict[RunKey, str] = {}

    def learn(self, events: Iterable[Event]) -> bool:
        """Record the aliases that the events declare, and return whether any was new."""
        if not (links := [event for event in events if type(event) is Joined or type(event) is Resumed]):
            return False
        known = len(self.operations), len(self.runs)
        for link in links:
            alias = link.alias_operation if isinstance(link, Joined) else None
            if alias and alias != (operation := self._true_operation(link.operation)):
                self.operations.setdefault(alias, operation)
        if len(self.operations) > known[0]:
            # Run aliases are keyed by operation, so they move with it.
            earlier, self.runs = self.runs, {}
            for (operation, alias), run in earlier.items():
                self._add_run_alias(alias, *self.true_name(operation, run))
        for link in links:
            if link.alias:
                self._add_run_alias(link.alias, *self.true_name(link.operation, link.run))
        return known != (len(self.operations), len(self.runs))

    def apply(self, events: list[Event]) -> list[Event]:
        """Return the events under their true names, without the `Joined` events."""
        evidence = [event for event in events if type(event) is not Joined]
        return list(map(self._renamed, evidence)) if self.operations or self.runs else evidence

    def true_name(self, operation: str, run: str) -> RunKey:
        operation = self._true_operation(operation)
        while (operation, run) in self.runs:
            run = self.runs[operation, run]
        return operation, run

    def _true_operation(self, operation: str) -> str:
        while operation in self.operations:
            operation = self.operations[operation]
        return operation

    def _add_run_alias(self, alias: str, operation: str, run: str) -> None:
        if alias != run:
            self.runs.setdefault((operation, alias), run)

    def _renamed(self, event: Event) -> Event:
        operation, run = key = self.true_name(event.operation, event.run)
        return event if key == (event.operation, event.run) else replace(event, operation=operation, run=run)


def by_true_operation(events: Iterable[Event]) -> dict[str, list[Event]]:
    """Rename the events and group them by operation, in the order of observation."""
    aliases, ordered = Aliases(), sorted(events, key=lambda event: event.observed_at)
    aliases.learn(ordered)
    found: dict[str, list[Event]] = {}
    for event in aliases.apply(ordered):
        found.setdefault(event.operation, []).append(event)
    return found
