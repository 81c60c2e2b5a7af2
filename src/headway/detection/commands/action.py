"""One thing that a command did."""

from collections import namedtuple

TYPE_CHECKING = False  # `typing` is a slow import for the hook.

if TYPE_CHECKING:
    from typing import Literal, NamedTuple

    Result = Literal["passed", "failed", "unclear"]

    class Action(NamedTuple):
        kind: Literal["edit", "test", "commit", "push"]
        result: Result
        """An edit that failed is no action, and one that may not have happened is unclear."""
        folder: str | None = None
        """Where it took effect, after `cd`, `git -C` and the like."""
        paths: tuple[str, ...] = ()
        """The files that an edit is known to have changed."""
        runner: str = ""
        """The test runner's family, or a wrapper's task."""
        scope: str = ""
        """What tests were selected, in a form that is equal for a rerun. Empty for the whole suite."""
        branch: str | None = None
        """The branch that a commit's output names."""

else:
    Action = namedtuple("Action", "kind result folder paths runner scope branch", defaults=(None, (), "", "", None))
