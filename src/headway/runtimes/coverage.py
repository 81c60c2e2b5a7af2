"""What Headway sees of a runtime, as the runtime declares it for `headway doctor` and the manual."""

from typing import Literal, Protocol, runtime_checkable

from msgspec import Struct

from headway.runtimes.api import Runtime

Level = Literal["yes", "hooks", "partly", "no"]


class Support(Struct, frozen=True):
    """How far one thing is seen. `hooks` means after `headway connect`."""

    level: Level
    note: str = ""
    """A short clause on what is missing. `partly` needs one."""


YES = Support("yes")
NO = Support("no")


class Coverage(Struct, frozen=True, kw_only=True):
    tested: str
    """The newest version of the runtime whose logs were tested."""
    loops: Support = YES
    questions: Support = NO
    """A question that the agent asks its user."""
    permissions: Support = NO
    """A call that waits for its user's approval."""
    subagents: Support = NO
    killed: Support = NO
    """A process that died in the middle of a run."""
    cost: Support = NO
    receipts: Support = NO
    resume: Support = NO
    """The command that reopens a conversation."""
    messages: Support = NO
    """Delivery of a nudge or a reopening."""


@runtime_checkable
class HasCoverage(Protocol):
    title: str
    """The runtime's name as its makers write it."""
    coverage: Coverage


FEATURES = {
    "loops": "loops",
    "questions": "questions to you",
    "permissions": "permission prompts",
    "subagents": "subagents",
    "killed": "a killed process",
    "cost": "cost",
    "receipts": "receipts",
    "resume": "the resume command",
    "messages": "delivery of recoveries",
}
"""What each field of `Coverage` is called in a sentence."""


def coverage_of(runtime: object) -> Coverage | None:
    return declared if isinstance(declared := getattr(runtime, "coverage", None), Coverage) else None


def title_of(runtime: Runtime) -> str:
    return title if isinstance(title := getattr(runtime, "title", None), str) else runtime.name
