"""Add up runs, costs and waits into a period's totals."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeVar

from headway.engine.spend import total_usd
from headway.model.activity import Charge, Span
from headway.model.events import Instant
from headway.model.ledger import Outcome
from headway.model.period_report import Receipts, Totals
from headway.model.records import TestsState
from headway.model.verdicts import State

Key = TypeVar("Key", bound=Hashable)

_ROUNDING_USD = 1e-9


class Tally:
    def __init__(self) -> None:
        self.outcomes = Counter[Outcome]()
        self.usd = self.stalled_usd = self.earlier_usd = self.attempts_usd = 0.0
        self.unpriced = self.attempts_unpriced = self.unanswered = 0
        self.waiting_s = self.after_questions_s = 0.0

    def add_runs(self, outcome: Outcome, runs: int, family_usd: float = 0.0, family_unpriced: int = 0) -> None:
        self.outcomes[outcome] += runs
        if outcome.is_attempt:
            self.attempts_usd += family_usd
            is_unreported = _ran(outcome) and not (family_usd or outcome.has_usage)
            self.attempts_unpriced += runs if is_unreported else family_unpriced

    def add_cost(self, usd: float, unpriced: int, stalled_usd: float = 0.0) -> None:
        self.usd += usd
        self.unpriced += unpriced
        self.stalled_usd += stalled_usd

    def add_charge(self, charge: Charge, start: Instant, end: Instant, *, counts_run: bool) -> None:
        """Add a charge if it lies within the period. `counts_run` says that its run is one of the period's."""
        if start <= charge.at < end:
            self.add_cost(charge.usd, charge.unpriced, charge.stalled_usd)
        elif counts_run and charge.at < start:
            self.earlier_usd += charge.usd

    def add_wait(self, span: Span) -> None:
        self.waiting_s += span.end - span.start
        self.after_questions_s += span.end - span.start if span.kind == "question" else 0.0
        self.unanswered += span.kind == "unanswered"

    def __add__(self, other: "Tally") -> "Tally":
        total = Tally()
        vars(total).update({name: value + getattr(other, name) for name, value in vars(self).items()})
        return total

    def totals(self) -> Totals:
        def count(flag: str) -> int:
            return sum(runs for outcome, runs in self.outcomes.items() if getattr(outcome, flag))

        states, tests, verified = Counter[State](), Counter[TestsState](), 0
        for outcome, runs in self.outcomes.items():
            states[outcome.state] += runs
            verified += runs if outcome.is_attempt and outcome.state == "verified" else 0
            if outcome.tests:
                tests[outcome.tests] += runs
        runs, with_usage, unpriced = states.total(), count("has_usage"), max(self.unpriced, 0)
        without_usage = sum(number for each, number in self.outcomes.items() if _ran(each) and not each.has_usage)
        is_unreported = without_usage > 0 and not with_usage and self.usd < _ROUNDING_USD
        usd = None if is_unreported else total_usd(self.usd, unpriced)
        per_verified = total_usd(self.attempts_usd / verified, self.attempts_unpriced) if verified else None
        return Totals(
            runs=runs,
            subagents=count("is_subagent"),
            states=_most_first(states),
            receipts=Receipts(tests.total(), _most_first(tests), *map(count, Receipts.__struct_fields__[2:])),
            cost_usd=usd,
            unpriced_requests=unpriced,
            runs_without_usage=without_usage,
            earlier_cost_usd=round(self.earlier_usd, 8),
            cost_per_verified_usd=per_verified,
            cost_per_verified_is_partial=per_verified is not None and self.attempts_unpriced > 0,
            cost_without_progress_usd=None if usd is None else round(self.stalled_usd, 8),
            waiting_s=round(self.waiting_s, 3),
            waiting_after_questions_s=round(self.after_questions_s, 3),
            unanswered_waits=self.unanswered,
        )


def _ran(outcome: Outcome) -> bool:
    return outcome.state != "missed"


def _most_first(counts: Counter[Key]) -> dict[Key, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], str(item[0]))))


def waits_within(spans: Iterable[tuple[Key, Span]], start: Instant, end: Instant) -> Iterator[tuple[Key, Span]]:
    """Cut one conversation's waits on a person to a period. Time in several goes to the one that began first."""
    counted_until = start
    waits = (each for each in spans if each[1].kind in ("asking", "question", "unanswered"))
    for owner, span in sorted(waits, key=lambda each: (each[1].start, each[1].end, str(each[0]))):
        if span.kind == "unanswered":
            if start <= span.start < end:
                yield owner, span
        elif (until := min(span.end, end)) > (since := max(span.start, counted_until)):
            yield owner, Span(span.kind, since, until)
            counted_until = until
