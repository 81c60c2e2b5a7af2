"""What the server answers when it is asked to check a run again."""

from msgspec import Struct

from headway.model.events import CheckResult
from headway.model.records import RunRecord


class Checked(Struct, frozen=True):
    check: str
    result: CheckResult
    detail: str


class Verification(Struct, frozen=True):
    run: RunRecord
    checked: list[Checked]
