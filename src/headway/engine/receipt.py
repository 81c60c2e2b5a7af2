"""Add up what a run and its subagents did into a receipt, and compare that with the run's closing claims.

A receipt states facts, and never verifies a run. Each source of a run keeps its own account, and one of them is used:
mixing two would count an action twice, or test one source's claim against the other's unfinished account.
"""

from collections.abc import Iterable
from math import inf

from headway.model import events as ev
from headway.model.records import Receipt, TestsState

FILES_KEPT = 10_000
KINDS_OF_ACTION_KEPT = 500
# A runtime's own log knows more than its hooks, but may be written a moment after them.
LOG_LAGS_S = 5.0

Position = tuple[float, int]
"""When an action happened, by its source's clock and then its number."""
_NEVER: Position = (-inf, 0)


class Work:
    """One account of a run's actions. The order in which they are added does not matter, nor does a repeat."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        """Keyed hashes of the changed files' paths."""
        self.delegations: set[Position] = set()
        self.closing: ev.ClosingMessage | None = None
        self._latest: dict[tuple[ev.Action, ev.CheckResult, tuple[str, ...]], Position] = {}
        """By action, result and suite of tests."""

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
        self._note((event.action, event.result, event.subjects if event.action == "test" else ()), position)

    def _note(self, kind: tuple[ev.Action, ev.CheckResult, tuple[str, ...]], position: Position) -> None:
        self._latest[kind] = max(position, self._latest.get(kind, _NEVER))
        if len(self._latest) > KINDS_OF_ACTION_KEPT:
            del self._latest[min((each for each in self._latest if each[0] == "test"), key=self._latest.__getitem__)]

    def include(self, other: "Work") -> None:
        """Add a subagent's actions."""
        self.files |= other.files
        for kind, position in other._latest.items():
            self._note(kind, position)

    def mark_unknown(self, position: Position) -> None:
        self._note(("unknown", "inconclusive", ()), position)

    def last(self, action: ev.Action, *results: ev.CheckResult) -> Position:
        """Return when the action last had one of these results, or with none given, any."""
        found = (
            at
            for (kind, result, _), at in self._latest.items()
            if kind == action and (not results or result in results)
        )
        return max(found, default=_NEVER)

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
        if any(red > edited and not self._passed_since(suite, red) for suite, red in self._red_suites()):
            return "failed"
        return "passed" if self.last("test", "passed") == tested > self.last("edit") else "unclear"

    def _red_suites(self) -> Iterable[tuple[tuple[str, ...], Position]]:
        return (
            (suite, at)
            for (action, result, suite), at in self._latest.items()
            if (action, result) == ("test", "failed")
        )

    def _passed_since(self, suite: tuple[str, ...], since: Position) -> bool:
        """Return whether the suite, or all of its runner's tests, passed later."""
        return any(self._latest.get(("test", "passed", each), _NEVER) > since for each in (suite, suite[:1]))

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


def _time(event: ev.Event) -> float:
    return event.observed_at if event.event_at is None else event.event_at
