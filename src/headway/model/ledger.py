"""A run's ledger: what reports need to know about it. It is derived from the run's events, like its verdict."""

from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from headway.model.activity import Charge, Span
from headway.model.events import Instant
from headway.model.records import TestsState
from headway.model.verdicts import State

Concern = Literal["false_claim", "stuck", "failed", "needs_attention", "tests_failed"]
"""Why a run is worth a look, the most serious first."""
CONCERNS: tuple[Concern, ...] = get_args(Concern)
NOT_ENDED: Instant = 1e300
"""The end of a run that goes on. Only a period with no end includes it."""
VERSIONS = ("adapter", "progress", "checks", "rules")


class Outcome(Struct, frozen=True, gc=False, array_like=True):
    """What a run is counted as. Runs that are alike in this can be added up by the database."""

    state: State
    is_subagent: bool = False
    has_usage: bool = True
    is_attempt: bool = False
    """It had checks to pass and is over, and no run above it had checks."""
    tests: TestsState | None = None
    """From here on, its receipt. A subagent has none, because its parent's covers it."""
    edited: bool = False
    committed: bool = False
    pushed: bool = False
    asks: bool = False


class Sample(Struct, frozen=True, gc=False, array_like=True):
    """One run in the trend of its task. It is small, since an index holds it."""

    at: Instant
    succeeded: bool
    duration_s: float | None
    """Without its waits on a person."""
    usd: float | None
    """With its subagents'. None unless every request has a price."""
    versions: tuple[int | None, ...]
    """Their hashes, in the order of `VERSIONS`. None where the run ended too early to show one."""
    is_conversation: bool = False
    """A person wrote its prompt, so its duration and cost say little about the next run's."""


class Labels(NamedTuple):
    """A subagent has its parent's where it states none."""

    agent: str
    runtime: str | None
    project: str | None
    task: str | None
    """The run's task, or else its job."""
    job: str | None
    owner: str | None


class Ledger(Struct, frozen=True, kw_only=True):
    operation: str
    run: str
    labels: Labels
    outcome: Outcome
    began_at: Instant
    ended_at: Instant
    """When it ended or last spent, which decides the period that counts it. `NOT_ENDED` while it goes on."""
    charges: list[Charge]
    spans: list[Span]
    waited_until: Instant | None
    """The latest time to which any of its waits on a person can count."""
    family_usd: float
    """Its cost with its subagents'."""
    family_unpriced: int
    concern: Concern | None
    series: tuple[str, str | None] | None
    """The trend that its `sample` belongs to: a task, or a job and its project."""
    sample: Sample | None


def main_model(charges: list[Charge]) -> str | None:
    """Return the model on which a run spent most."""
    totals: dict[str | None, tuple[float, int]] = {}
    for charge in charges:
        usd, unpriced = totals.get(charge.model, (0.0, 0))
        totals[charge.model] = usd + charge.usd, unpriced + charge.unpriced
    return max(totals, key=totals.__getitem__, default=None)
