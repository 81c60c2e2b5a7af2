"""Add Headway's hook to a runtime's JSON settings beside the user's own, and remove it again.

The settings hold, under `hooks`, a list of groups for each event, and in each group a list of handlers. The file is
edited as text, so the user's layout survives, and no backup is kept, since it may hold secrets. Removing the hook also
removes the lists and objects that it leaves empty. If one of those was there before, or the file was not, an undo note
in a shell comment at the end of the hook's command says so. That is all an exact undo needs.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from headway.client import hook
from headway.install import InstallError, json_text
from headway.install.change import Change, read_exact
from headway.runtimes.hooks import as_dict

TIMEOUT_S = 10
STOP_TIMEOUT_S = 35  # With a task's `hold_stop`, a stop waits for its checks.
# A hook fires with every call, so one that lags the log by this much has stopped.
MAX_LAG_S = 600.0

_OUR_COMMAND = re.compile(r" -I -S .*headway/client/hook\.py")
_UNDO_NOTE = re.compile(
    r" # was (no folder|no file|blank|empty file|empty hooks|empty list)(?: ((?:20|09|0a|0d|efbbbf)+))?$"
)
_EMPTY_AT_DEPTH = ("empty file", "empty hooks", "empty list")


def hook_command(package: str, data: Path | None) -> str:
    """Return the hook's shell command. If Headway or its Python is gone, `cat` takes the payload without an error.

    `package` is the runtime's folder in `headway.runtimes`.
    """
    words = [sys.executable, "-I", "-S", hook.__file__, Path(xxhash.__file__).parent.parent, *([data] if data else [])]
    words += [] if package == hook.DEFAULT_RUNTIME else [hook.RUNTIME_OPTION + package]
    return f"{shlex.join(map(str, words))} 2>/dev/null || cat >/dev/null"


class Hook(NamedTuple):
    """One of Headway's hooks in the settings."""

    event: str
    group: int
    position: int
    command: str

    @property
    def path(self) -> json_text.JsonPath:
        return ["hooks", self.event, self.group, "hooks", self.position]

    @property
    def is_guarded(self) -> bool:
        """Whether its command starts Python only if a test in the shell passes."""
        return " ] && " in self.command


class HookSettings:
    """The user's settings file, with edits applied to `text` only."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.original = read_exact(self.path)
        self.text = self.original or ""

    def parse(self) -> dict[str, Any]:
        try:
            settings = json.loads(self.text.removeprefix("\ufeff").rstrip(" \t\r\n") or "{}")
        except json.JSONDecodeError as error:
            raise InstallError(
                f"{self.path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
                " (comments and trailing commas are not allowed)"
            ) from None
        if not isinstance(settings, dict):
            raise InstallError(f"{self.path} does not hold a JSON object")
        return settings

    def our_hooks(self) -> list[Hook]:
        return [
            Hook(event, group_index, index, text)
            for event, groups in as_dict(self.parse().get("hooks")).items()
            for group_index, group in enumerate(_as_list(groups))
            for index, handler in enumerate(_as_list(as_dict(group).get("hooks")))
            if _OUR_COMMAND.search(text := str(as_dict(handler).get("command")))
        ]

    def working_events(self) -> set[str]:
        """Return the events that have a hook which would run. One from an installation that has moved would not."""
        commands = [(each.event, shlex.split(each.command)) for each in self.our_hooks()]
        return {event for event, words in commands if all(map(os.path.exists, [words[0], *words[3:5]]))}

    def data_folders(self) -> set[Path]:
        commands = [shlex.split(each.command) for each in self.our_hooks() if not each.is_guarded]
        return {Path(word) for words in commands for word in words[5:6] if os.path.isabs(word)}

    def set_hook(self, event: str, command: str, *, is_async: bool, timeout_s: int) -> None:
        """Update the event's hook, or add it in a group of its own."""
        if existing := [each for each in self.our_hooks() if each.event == event and not each.is_guarded]:
            for each in existing:
                self._set_command(each, command + (match[0] if (match := _UNDO_NOTE.search(each.command)) else ""))
            return
        note = ""
        if not self.text.strip("\ufeff \t\r\n"):
            was = "blank" if self.original is not None else "no file" if self.path.parent.exists() else "no folder"
            self.text, note = "{}\n", _undo_note(was, self.text)
        settings = self.parse()
        if not isinstance(hooks := settings.get("hooks", {}), dict):
            raise InstallError(f"{self.path}: `hooks` is not an object")
        if not isinstance(hooks.get(event, []), list):
            raise InstallError(f"{self.path}: `hooks.{event}` is not a list")
        depth = ("hooks" in settings) + (event in hooks)
        path: json_text.JsonPath = ["hooks", event]
        if not note and not (settings, hooks, hooks.get(event))[depth]:
            note = _undo_note(_EMPTY_AT_DEPTH[depth], json_text.contents(self.text, path[:depth]))
        group = {"hooks": [{"type": "command", "command": command + note, "async": is_async, "timeout": timeout_s}]}
        items = ('"hooks": {}', f'"{event}": []', json.dumps(group))
        for level in range(depth, len(items)):
            self.text = json_text.append(self.text, path[:level], items[level])

    def set_guarded_hook(self, event: str, command: str) -> None:
        """Update the event's guarded hook, or add it to the group of its main hook."""
        hooks = [each for each in self.our_hooks() if each.event == event]
        if existing := next((each for each in hooks if each.is_guarded), None):
            self._set_command(existing, command)
        else:
            handler = {"type": "command", "command": command, "timeout": TIMEOUT_S}
            self.text = json_text.append(self.text, hooks[0].path[:-1], json.dumps(handler))

    def plan_removal(self, keeps_group: Callable[[Hook], bool] = lambda _: False) -> Change:
        """Plan to remove all of Headway's hooks. `keeps_group` says whether a hook's group must stay, even empty."""
        # Settings without the hook need not even be valid.
        if "headway" not in self.text or not (hooks := self.our_hooks()):
            return Change(self.path, self.original, self.original)
        # What was there before, with the white space that it held. An empty list goes by its event's name.
        notes = {
            each.event if match[1] == "empty list" else match[1]: bytes.fromhex(match[2] or "").decode()
            for each in hooks
            if (match := _UNDO_NOTE.search(each.command))
        }
        while hooks := self.our_hooks():
            self._remove(hooks[0], notes, keeps_group=keeps_group(hooks[0]))
        if not self.parse() and notes.keys() & {"blank", "no file", "no folder"}:
            return Change(self.path, self.original, notes.get("blank"), removes_folder="no folder" in notes)
        return Change(self.path, self.original, self.text)

    def _remove(self, hook: Hook, notes: dict[str, str], *, keeps_group: bool) -> None:
        """Remove a hook, with each container around it that held nothing else and was not there before."""
        events = self.parse()["hooks"]
        if keeps_group or len(events[hook.event][hook.group]["hooks"]) > 1:
            depth, space = 5, ""
        elif len(events[hook.event]) > 1 or hook.event in notes:
            depth, space = 3, notes.get(hook.event, "")
        elif len(events) > 1 or "empty hooks" in notes:
            depth, space = 2, notes.get("empty hooks", "")
        else:
            depth, space = 1, notes.get("empty file", "")
        self.text = json_text.remove(self.text, hook.path[:depth], leaving=space)

    def _set_command(self, hook: Hook, command: str) -> None:
        if command != hook.command:
            self.text = json_text.replace(self.text, [*hook.path, "command"], json.dumps(command))


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _undo_note(was: str, space: str) -> str:
    return f" # was {was} {space.encode().hex()}".rstrip()
