"""Make up the finished runs of some coding agents, whose receipts and titles would come from their logs."""

from collections.abc import Iterator
from typing import NamedTuple

from headway.model.events import Action, CheckResult, Claim

Fields = dict[str, object]

MINUTES_APART = 7
FILES_PER_EDIT = 2


class CodingRun(NamedTuple):
    worktree: str
    title: str
    actions: tuple[tuple[Action, CheckResult], ...]
    asks: bool = False
    claims: tuple[Claim, ...] = ()


_EDIT: tuple[Action, CheckResult] = ("edit", "passed")
_GREEN: tuple[Action, CheckResult] = ("test", "passed")
_RED: tuple[Action, CheckResult] = ("test", "failed")

RUNS = (
    CodingRun("coupons", "Add coupon codes to the cart", (_EDIT, _GREEN, ("commit", "passed"), ("push", "passed"))),
    CodingRun("rounding", "Fix the rounding of VAT", (_EDIT, _RED), claims=("tests_pass",)),
    CodingRun("search", "Speed up product search", (_EDIT, _EDIT, _RED)),
    CodingRun("emails", "Rewrite the order emails", (_EDIT,)),
    CodingRun("sessions", "Move sessions out of the database", (), asks=True),
    CodingRun("wishlist", "Let guests keep a wishlist", (_EDIT, _GREEN, _EDIT, ("commit", "passed"))),
)


def titles() -> dict[str, dict[str, str]]:
    """Return the titles by operation and run."""
    return {run.worktree: {run.worktree: run.title} for run in RUNS}


def coding_events() -> Iterator[Fields]:
    for index, run in enumerate(RUNS, 1):
        events: list[Fields] = [
            {"kind": "started", "agent": "developer", "project": "storefront", "worktree": run.worktree}
        ]
        for number, (action, result) in enumerate((("begin", "passed"), *run.actions)):
            files = [f"{number}.{each}" for each in range(FILES_PER_EDIT)] if action == "edit" else []
            events.append({"kind": "acted", "action": action, "result": result, "number": number, "subjects": files})
        events += [{"kind": "claimed_done"}, {"kind": "closing_message", "asks": run.asks, "claims": run.claims}]
        for number, event in enumerate(events):
            age_s = 60 * MINUTES_APART * index - 20 * number
            yield {"id": str(number), "run": run.worktree, "source": "demo/history", "held_s": age_s} | event
