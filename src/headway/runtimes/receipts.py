"""Record what a run does, for its receipt. Commands, output and the closing message are reduced here, and dropped."""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from typing import TypeGuard

from msgspec import Struct

from headway.detection.closing import read_closing
from headway.detection.commands import Action, path_kind, read_command
from headway.model import events as ev
from headway.model.parsing import label
from headway.runtimes.actions import actions_of_other_tool, edit_action, event_fields
from headway.runtimes.api import BatchBuilder
from headway.runtimes.workspace import Workspace

OUTPUT_KEPT = 200_000
BACKGROUND_KEPT = 100
# A call's numbers: the first half is for what it did at once, and the second for what a background command did later.
_NUMBERS_PER_CALL = 200

AddNote = Callable[[type[ev.Event], dict[str, object]], ev.Instant]


class _Command(Struct):
    text: str | Sequence[str]
    folder: str | None
    number: int
    at: ev.Instant | None = None
    output: str = ""


class ReceiptBuilder:
    """A run has a receipt once any of these methods is called. Call them after the step that they tell of."""

    def __init__(self, batch: BatchBuilder, key: ev.RunKey, add_note: AddNote) -> None:
        self.workspace = Workspace(None, None)
        self.has_history = True
        """Earlier turns came before this run, so a claim may be about their work."""
        self.is_own_file: Callable[[str], bool] | None = None
        """Tells the files that the runtime keeps for its agent, such as a plan. Changing those is no edit."""
        self._batch, self._key, self.add_note = batch, key, add_note
        self._number = 0
        self._did_work = False
        self._reply = ""
        self._background: dict[str, _Command] = {}

    def begin(self) -> None:
        """Give the run a receipt even if it does nothing."""
        if not self._number:
            self._number = _NUMBERS_PER_CALL
            self.add_note(ev.Acted, {"action": "begin"})

    def command(
        self,
        *,
        command: object,
        output: str,
        ok: bool | None = None,
        exit_code: int | None = None,
        folder: object = None,
        running_as: Iterable[str] = (),
    ) -> None:
        """Record a shell command, as text or a list of words. One that still runs has names for `command_output`."""
        number, cwd = self._next_number(), self.workspace.cwd
        if isinstance(folder, str) and folder:
            self.workspace.visit(cwd := posixpath.normpath(posixpath.join(cwd or "", folder)))
        if not (command and (isinstance(command, str) or _is_list_of_words(command))):
            self.unknown()
            return
        names = list(running_as)
        ran = _Command(command, cwd, number, output=output[-OUTPUT_KEPT:] if names else "")
        ran.at = self._record(self._read(ran, output, ok, exit_code, is_running=bool(names)), number)
        self._background |= dict.fromkeys(names, ran)
        while len(self._background) > BACKGROUND_KEPT:
            del self._background[next(iter(self._background))]

    def command_output(
        self,
        *,
        name: str,
        output: str,
        is_whole: bool = False,
        ended: bool,
        ok: bool | None = None,
        exit_code: int | None = None,
    ) -> None:
        """Record more of a background command's output, or with `is_whole` all of it so far."""
        if (ran := self._background.get(name)) is None:
            return
        ran.output = (output if is_whole else ran.output + output)[-OUTPUT_KEPT:]
        if ended:
            # It keeps its place in time: an edit made while the tests ran came too late for them.
            ran.number += _NUMBERS_PER_CALL // 2 if ran.number % _NUMBERS_PER_CALL == 0 else 0
            self._record(self._read(ran, ran.output, ok, exit_code, is_running=False), ran.number, ran.at)

    def edit(self, *, paths: Iterable[object]) -> None:
        """Record that an edit tool changed these files."""
        if known := [path for path in paths if isinstance(path, str) and path]:
            self._record([edit_action(known, self.workspace.cwd)], self._next_number())
        else:
            self.unknown()

    def other_tool(self, *, tool: str) -> None:
        """Record a successful call of a tool that is none of the above."""
        if actions := actions_of_other_tool(tool):
            self._record(actions, self._next_number())

    def delegate(self) -> None:
        """Record that a subagent was given work that may change something. The receipt then needs its log too."""
        self.add_note(ev.Acted, {"action": "delegate", "number": self._next_number()})

    def unknown(self) -> None:
        """Record a call that may have done anything, since its content is hidden or cannot be read."""
        self.add_note(ev.Acted, {"action": "unknown", "result": "inconclusive", "number": self._next_number()})

    def reply(self, *, text: str, continues: bool = False) -> None:
        """Remember the agent's latest words, which are its closing message if it now claims to be done."""
        self.begin()
        self._reply = f"{self._reply}\n\n{text}" if continues else text

    def move(self, *, folder: str, branch: str | None = None, is_start: bool = False) -> None:
        """Record the run's current folder, and the branch there. `is_start` says that the run began there."""
        before = self.workspace.labels
        self.workspace.enter(folder, branch, is_start=is_start)
        self._publish_workspace(before)

    def on_call(self) -> None:
        """Forget the latest words: they were no closing message."""
        self._reply = ""

    def on_claim(self) -> None:
        if self._number:
            asks, claims = read_closing(self._reply, did_work=self._did_work)
            fields = {"asks": asks, "claims": claims, "has_history": self.has_history, "number": self._next_number()}
            self.add_note(ev.ClosingMessage, fields)

    def on_close(self) -> None:
        self._reply, self._background = "", {}

    def _next_number(self) -> int:
        self.begin()
        self._number += _NUMBERS_PER_CALL
        return self._number

    def _read(self, ran: _Command, output: str, ok: bool | None, code: int | None, *, is_running: bool) -> list[Action]:
        actions = read_command(ran.text, ran.folder, output, ok, code, is_running=is_running)
        for folder in {action.folder for action in actions if action.folder and action.folder != ran.folder}:
            # From its text alone, a worktree in a temporary folder looks like a throw-away repository.
            if path_kind(folder, ran.folder) == "scratch" and (root := self.workspace.other_worktree(folder)):
                return read_command(ran.text, root, output, ok, code, is_running=is_running)
        return actions

    def _record(self, actions: list[Action], number: int, at: ev.Instant | None = None) -> ev.Instant | None:
        """Add the actions' events, and return the time that they are dated at."""
        if is_own := self.is_own_file:
            kept = ((action, tuple(path for path in action.paths if not is_own(path))) for action in actions)
            actions = [action._replace(paths=paths) for action, paths in kept if paths or not action.paths]
        if not actions:
            return at
        before, fingerprints = self.workspace.labels, self._batch.environment.fingerprints
        for index, action in enumerate(actions[-_NUMBERS_PER_CALL // 2 :]):
            self._follow(action)
            for fields in event_fields(action, self.workspace.folder, fingerprints):
                self._did_work |= action.kind != "test" and action.result == "passed"
                at = self.add_note(ev.Acted, fields | {"number": number + index} | ({"event_at": at} if at else {}))
        self._publish_workspace(before)
        return at

    def _follow(self, action: Action) -> None:
        workspace = self.workspace
        if action.folder:
            workspace.visit(action.folder)
        if action.result != "passed" or action.kind not in ("edit", "commit"):
            return
        for path in action.paths or filter(None, [action.folder]):
            folder = posixpath.dirname(path) if action.paths else path
            is_work = path_kind(path, workspace.folder) != "scratch" or (
                (root := workspace.other_worktree(folder)) and path_kind(path, root) != "scratch"
            )
            if is_work and posixpath.isabs(folder):
                workspace.note_change(folder, label(action.branch))

    def _publish_workspace(self, before: dict[str, str | None]) -> None:
        if self.workspace.folder:
            self._batch.folders[self._key] = self.workspace.folder
        if self.workspace.labels != before:
            self._number += _NUMBERS_PER_CALL if self._number else 0
            self.add_note(ev.Moved, {**self.workspace.labels, "number": self._number})


def _is_list_of_words(command: object) -> TypeGuard[list[str]]:
    return isinstance(command, list) and all(type(word) is str for word in command[:1000])
