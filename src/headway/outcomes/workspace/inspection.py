"""What the checks of one claim know about the run: what it changed, and who else was at work."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Lock

from msgspec.structs import replace

from headway.outcomes.context import CannotTellError, CheckContext, with_timeout
from headway.outcomes.workspace.changes import ChangeFinder, Changes, Start
from headway.outcomes.workspace.host import Host
from headway.outcomes.workspace.parties import Party, names_of, workspace_name
from headway.outcomes.workspace.snapshot import top_of

TIMEOUT_S = 120.0
SHARED = "another run worked in the same place meanwhile, and nothing tells whose change it is"

Neighbours = Callable[[str, str | None], Sequence[Party]]
"""Returns the other runs on this host, given a file's name and perhaps a workspace's hash.

It may leave out those whose logs never mention that name, and those in another workspace.
"""


def note_start(host: Host, context: CheckContext) -> Start | None:
    """Take a run's first look at its workspace. This blocks while git runs."""
    with suppress(CannotTellError):
        previous = host.latest(context.require_folder())
        return Start(with_timeout(host.snapshot, context, TIMEOUT_S), previous)
    return None


def shared_workspace() -> CannotTellError:
    return CannotTellError(SHARED, "shared_workspace")


class Inspection:
    """The checks of a round share one, each on its own thread."""

    def __init__(
        self,
        host: Host,
        run: Party,
        neighbours: Neighbours,
        *,
        starts: Mapping[Path, Future[Start | None]],
        calls: Mapping[str, bool | None] | None,
        fallbacks: Sequence[Path] = (),
        only_waited: bool = False,
        reuses_results: bool = True,
    ) -> None:
        self.host, self.run, self.reuses_results = host, run, reuses_results
        self.calls = calls
        """By tool, whether a call of it succeeded. None if the run's calls are not reported."""
        self.awaited: set[str] = set()
        """The neighbours that were still at work, so that another look may tell more."""
        self.hints: set[str] = set()
        """The names under which neighbours were looked for."""
        self._neighbours, self._starts, self._fallbacks = neighbours, starts, fallbacks
        # A command that wrote nothing at all has a neighbour, if anything was written.
        self._unknown = [replace(run, id="", is_active=False)] if only_waited else []
        self._changes: Changes | CannotTellError | None = None
        self._lock = Lock()

    @property
    def cannot_have_written(self) -> bool:
        return self.run.has_log and not (self.run.spans or self.run.files or self.run.committed)

    def changes(self, context: CheckContext) -> Changes:
        """Return what the run changed, as of the first time that this is asked. Raise if that cannot be told."""
        with self._lock:
            if self._changes is None:
                try:
                    self._changes = with_timeout(self._find_changes, context, TIMEOUT_S)
                except CannotTellError as cause:
                    self._changes = cause
        if isinstance(self._changes, CannotTellError):
            raise self._changes
        return self._changes

    def _find_changes(self, context: CheckContext) -> Changes:
        """Look in the run's workspace, and if that is gone or unchanged, in the others where the run has been."""
        folders = [each for each in dict.fromkeys([context.folder, *self._fallbacks]) if each and each.is_dir()]
        found = []
        for folder in folders or [context.require_folder()]:
            found.append(self._changes_in(replace(context, folder=folder)))
            if found[-1].has_changed:
                return found[-1]
        return found[0]

    def _changes_in(self, context: CheckContext) -> Changes:
        folder = context.require_folder()
        noted = [each.result() for at, each in list(self._starts.items()) if top_of(at) == top_of(folder)]
        previous, now = self.host.latest(folder), self.host.snapshot(context)
        start = next((each for each in noted if each and each.snapshot.top == now.top), Start(now, previous))
        scope = folder if context.names_folder else None
        neighbours = partial(self.neighbours_in, now.top)
        return ChangeFinder(self.run, neighbours, self.host.fingerprints, context, scope).between(start, now)

    def neighbours_in(self, top: Path) -> list[Party]:
        """Return the other runs that have worked in a workspace since this one began."""
        name = workspace_name(top, self.host.fingerprints)
        return self._noted([each for each in self._others(top.name, name) if each.workspace == name]) + self._unknown

    def is_own_file(self, path: Path, pattern: Path) -> bool:
        """Return whether the run wrote a file that a check found. Raise if another may have."""
        fingerprints, status = self.host.fingerprints, path.stat()
        names = names_of(path, fingerprints)
        if names & self.run.files:
            return True
        promised = names | names_of(pattern, fingerprints)
        others = [each for each in self._others(path.name) if each.covers(status.st_ctime)]
        writers = [each for each in others if names & each.files]
        if writers and self.run.has_log:
            return False
        suspects = self._noted(writers + [each for each in others if promised & each.promises])
        if suspects or self.cannot_have_written or (self._unknown and status.st_mtime >= self.run.began_at):
            raise shared_workspace()
        return True

    def _others(self, hint: str, workspace: str | None = None) -> list[Party]:
        self.hints.add(hint)
        others = map(Party.without_slack, self._neighbours(hint, workspace))
        return [each for each in others if each.worked_after(self.run.began_at)]

    def _noted(self, neighbours: list[Party]) -> list[Party]:
        self.awaited.update(each.id for each in neighbours if each.is_active)
        return neighbours
