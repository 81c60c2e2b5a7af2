"""A team's task list, rebuilt from the calls that edit it. Claude Code accepts cycles in it."""

from typing import Any

from msgspec import Struct, field

from headway.model.parsing import label

_FINISHED = ("completed", "deleted")


class _Task(Struct):
    owner: str | None = None
    finished: bool = False
    blocked_by: list[str] = field(default_factory=list)


class TaskList:
    def __init__(self) -> None:
        self._tasks: dict[str, _Task] = {}

    def update(self, arguments: dict[str, Any], by: str | None) -> None:
        name = str(arguments.get("taskId"))
        task = self._task(name)
        if "owner" in arguments:
            task.owner = label(arguments["owner"])
        elif arguments.get("status") == "in_progress":
            task.owner = task.owner or by
        if "status" in arguments:
            task.finished = arguments["status"] in _FINISHED
        task.blocked_by += _names(arguments.get("addBlockedBy"))
        for other in _names(arguments.get("addBlocks")):
            self._task(other).blocked_by.append(name)

    def blockers_of(self, owner: str | None) -> dict[str, str]:
        """Who holds up this owner, each with the reason. Nobody does while it has a task that it could work on."""
        blockers: dict[str, str] = {}
        for name, task in self._tasks.items():
            if owner is None or task.owner != owner or task.finished:
                continue
            ahead = {other: self._tasks.get(other, _Task()) for other in task.blocked_by}
            ahead = {other: blocking for other, blocking in ahead.items() if not blocking.finished}
            if not ahead:
                return {}
            for other, blocking in ahead.items():
                if blocking.owner and blocking.owner != owner:
                    blockers.setdefault(blocking.owner, f"task {name[:32]} needs task {other[:32]}")
        return blockers

    def _task(self, name: str) -> _Task:
        return self._tasks.setdefault(name, _Task())


def _names(value: object) -> list[str]:
    return [str(name) for name in value] if isinstance(value, list) else []
