"""Add up what a run and its subagents did into a receipt, and compare that with the run's closing claims.

A receipt states facts, and never verifies a run. Each source of a run keeps its own account, and one of them is used:
mixing two would count an action twice, or test one source's claim against the other's unfinished account.
"""

from math import inf
from typing import TypeVar

from headway.model import events as ev
from headway.model.records import Receipt, TestsState

FILES_KEPT = 10_000
SUITES_KEPT = 500
# A runtime's own log knows more than its hooks, but may be written a moment after them.
LOG_LAGS_S = 5.0

Position = tuple[float, int]
"""When an action happened, by its source's clock and then its number."""
Key = TypeVar("Key")

_NEVER: Position = (-inf, 0)
_RESULTS: tuple[ev.CheckResult, ...] = ("passed", "failed", "inconclusive")


class Work:
    """One account of a run's actions. The order in which they are added does not matter, nor does a repeat."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        """Keyed hashes of the changed files' paths."""
        self.delegations: set[Position] = set()
        self.closing: ev.ClosingMessage | None = None
        self._latest: dict[tuple[ev.Action, ev.CheckResult], Position] = {}
        self._suites: dict[tuple[tuple[str, ...], ev.CheckResult], Position] = {}
        """When each suite of tests last had each result."""

    def add(self, event: ev.Acted | ev.ClosingMessage) -> None:
        if isinstance(event, ev.ClosingMessage):
            if not self.closing or (_time(event), event.number) >= (_time(self.closing), self.closing.number):
                self.closing = event
            return
        position = _time(event), event.number
        if event.action == "delegate":
            self.delegations.add(position)
        elif event.action != "test" and event.result == "passed" and len(self.files) < FILES_KEPT:
            self.files.update(event.subjects)
        _keep_later(self._latest, (event.action, event.result), position)
        if event.action == "test":
            _keep_later(self._suites, (event.subjects, event.result), position)
            if len(self._suites) > SUITES_KEPT:
                del self._suites[min(self._suites, key=self._suites.__getitem__)]

    def include(self, other: "Work") -> None:
        """Add another run's actions."""
        self.files |= other.files
        for kind, position in other._latest.items():
            _keep_later(self._latest, kind, position)
        for suite, position in other._suites.items():
            _keep_later(self._suites, suite, position)

    def mark_unknown(self, position: Position) -> None:
        _keep_later(self._latest, ("unknown", "inconclusive"), position)

    def last(self, action: ev.Action, *results: ev.CheckResult) -> Position:
        """Return when the action last had one of these results, or with none given, any."""
        return max([self._latest.get((action, result), _NEVER) for result in results or _RESULTS])

    def did(self, action: ev.Action, *results: ev.CheckResult) -> bool:
        return self.last(action, *results) > _NEVER

    @property
    def tests(self) -> TestsState:
        tested, edited = self.last("test"), self.last("edit", "passed")
        if self.last("unknown") > (max(tested, edited) if self.did("test") else _NEVER):
            return "unclear"
        if not self.did("test"):
            return "not_run"
        if edited > tested:
            return "unclear" if self.last("unknown") > tested else "stale"
        red = [(suite, at) for (suite, result), at in self._suites.items() if result == "failed" and at > edited]
        if not all(self._passed_since(*each) for each in red):
            return "failed"
        return "passed" if self.last("test", "passed") == tested > self.last("edit") else "unclear"

    def _passed_since(self, suite: tuple[str, ...], since: Position) -> bool:
        """Return whether the suite, or all of its runner's tests, passed later."""
        return any(self._suites.get((each, "passed"), _NEVER) > since for each in (suite, suite[:1]))

    def contradicts(self, claim: ev.Claim) -> bool:
        """Return whether the latest evidence says otherwise. A lack of evidence contradicts nothing."""
        if self.did("unknown"):
            return False
        if claim in ("committed", "pushed"):
            action: ev.Action = "commit" if claim == "committed" else "push"
            return self.did(action, "failed") and not self.did(action, "passed", "inconclusive")
        red, not_red = self.last("test", "failed"), self.last("test", "passed", "inconclusive")
        if claim == "tests_pass":
            # An edit since then may have mended them, but the run has seen them only fail.
            return red > not_red
        # The message may mean any green run since the last edit.
        return red > self.last("edit") >= not_red

    def receipt(self, *, has_claimed: bool) -> Receipt:
        return Receipt(
            edited=self.did("edit", "passed"),
            files_changed=len(self.files),
            tests=self.tests,
            committed=self.did("commit", "passed"),
            pushed=self.did("push", "passed"),
            asks=bool(has_claimed and self.closing and self.closing.asks),
            partial=self.did("unknown"),
        )


def preferred(by_source: dict[str, Work]) -> Work | None:
    """Return the account that knows of the run's latest stop. A log's is preferred to a hook's."""

    def rank(source: str) -> tuple[float, bool]:
        closing, is_log = by_source[source].closing, not ev.is_hook(source)
        return _time(closing) + LOG_LAGS_S * is_log if closing else -inf, is_log

    return by_source[max(sorted(by_source), key=rank)] if by_source else None


def _keep_later(positions: dict[Key, Position], key: Key, position: Position) -> None:
    if position > positions.get(key, _NEVER):
        positions[key] = position


def _time(event: ev.Event) -> float:
    return event.observed_at if event.event_at is None else event.event_at
