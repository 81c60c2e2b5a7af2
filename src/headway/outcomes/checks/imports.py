"""Notice that a check ran code from another worktree of the repository, as through an editable install."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from headway.client.git_project import work_tree
from headway.outcomes import git
from headway.outcomes.context import CheckContext
from headway.outcomes.process import Exit
from headway.outcomes.workspace.paths import DEPENDENCY_FOLDERS

_HOOK = Path(__file__).with_name("sitecustomize.py.txt")
_INSTALLED = DEPENDENCY_FOLDERS | {"site-packages"}


class ImportWatch:
    def __init__(self, context: CheckContext, scratch: Path) -> None:
        self.variables: dict[str, str] = {}
        """To add to the command's environment."""
        copy, self._imported = context.copy, scratch / "imported"
        top = str(copy.original) if copy else work_tree(os.path.realpath(context.require_folder()))
        self._own = _as_prefix(copy.top if copy else top or "/")
        trees = [Path(top), *git.worktrees(Path(top), context)] if top else []
        self._others = {_as_prefix(tree) for tree in trees} - {self._own}
        if self._others:
            shutil.copyfile(_HOOK, scratch / "sitecustomize.py")
            settings = [sorted(self._others), _as_prefix(top or "/"), copy and str(copy.top)]
            (scratch / "settings.json").write_text(json.dumps(settings))
            self.variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")]))

    def ran_other_code(self, ended: Exit) -> bool:
        return any(map(self._is_foreign, self._paths(ended)))

    def _paths(self, ended: Exit) -> Iterator[str]:
        if self._imported.exists():
            yield from os.fsdecode(self._imported.read_bytes()).splitlines()
        # In any language, a failure's stack trace names the files that ran.
        for other in self._others if ended.code else ():
            yield from re.findall(re.escape(other) + r"[^\s:\"']+\.\w+(?=:\d|\", line)", ended.both)

    def _is_foreign(self, path: str) -> bool:
        # One worktree may lie inside another.
        tree = max((each for each in (self._own, *self._others) if path.startswith(each)), key=len)
        return tree != self._own and _INSTALLED.isdisjoint(path[len(tree) :].split(os.sep))


def _as_prefix(folder: Path | str) -> str:
    return os.path.join(os.path.realpath(folder), "")
