"""Add Headway's hook to Claude Code's settings beside the user's own, check it, and remove it again.

The file is edited as text, so the user's layout survives, and no backup is kept, since it may hold secrets. Removing
the hook also removes the lists and objects that it leaves empty. If one of those was there before, or the file was
not, an undo note in a shell comment at the end of the hook's command says so. That is all an exact undo needs.
"""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from headway.client import home, hook
from headway.install import InstallError, json_text
from headway.install.change import Change, read_exact
from headway.model.time import duration_text
from headway.runtimes.capabilities import Finding
from headway.runtimes.claude_code import RUNTIME, config_folder
from headway.runtimes.claude_code.hook import replies, reporter
from headway.runtimes.claude_code.hook.calls import as_dict
from headway.runtimes.claude_code.hook.handler import BLOCKING_EVENTS
from headway.runtimes.claude_code.hook.mapping import HANDLERS

EVENTS = tuple(HANDLERS)
REPLYING_EVENTS = ("PostToolUse", "PostToolUseFailure")
TIMEOUT_S = 10
STOP_TIMEOUT_S = 35  # With a task's `hold_stop`, a stop waits for its checks.
# Older versions send no prompt id, so their hooks could name no run.
MIN_VERSION = (2, 1, 196)
# A version that does not know an event warns about it, so these are left out below the first that is known to.
LATER_EVENTS = {"Interrupt": (2, 1, 358)}
# A hook fires with every call, so one that lags the transcript by this much has stopped.
MAX_HOOK_LAG_S = 600.0

_OUR_COMMAND = re.compile(r" -I -S .*headway/client/hook\.py")
_UNDO_NOTE = re.compile(
    r" # was (no folder|no file|blank|empty file|empty hooks|empty list)(?: ((?:20|09|0a|0d|efbbbf)+))?$"
)
_EMPTY_AT_DEPTH = ("empty file", "empty hooks", "empty list")


def command(data: Path | None = None) -> str:
    """Return the hook's shell command. If Headway or its Python is gone, `cat` takes the payload without an error."""
    words = [sys.executable, "-I", "-S", hook.__file__, Path(xxhash.__file__).parent.parent, *([data] if data else [])]
    return f"{shlex.join(map(str, words))} 2>/dev/null || cat >/dev/null"


def replying_command(data: Path | None = None) -> str:
    """Return the command that delivers a nudge. Claude Code waits for it, so it starts Python only if one is ready."""
    default = f'[ -n "$HEADWAY_DATA" ] && f=$HEADWAY_DATA || f={shlex.quote(home.data_folder())}'
    folder = f"f={shlex.quote(str(data))}" if data else default
    return f'{folder}; [ -d "$f/{replies.FLAG_FOLDER}" ] && {replies.MODE_VARIABLE}=1 {command(data)}'


def plan_connect(data: Path | None = None) -> Change:
    if sys.platform == "win32":
        raise InstallError("the hook needs Linux or macOS; Headway reads Claude Code's transcripts without it")
    settings, note = _Settings(), ""
    path, before = settings.path, settings.original
    version = _latest_version(path.parent)
    if version and version < MIN_VERSION:
        used, needed = (".".join(map(str, each)) for each in (version, MIN_VERSION))
        raise InstallError(
            f"your latest conversation used Claude Code {used}, whose hooks do not say which prompt they belong to."
            f" Update it to {needed} or later, send it one prompt, and connect again. Until then, Headway reads its"
            " transcripts without hooks"
        )
    if not settings.text.strip("\ufeff \t\r\n"):
        was = "blank" if before is not None else "no file" if path.parent.exists() else "no folder"
        settings.text, note = "{}\n", _undo_note(was, settings.text)
    for event in EVENTS:
        if not version or version >= LATER_EVENTS.get(event, MIN_VERSION):
            settings.set_hook(event, command(data), note if event == EVENTS[0] else "")
    for event in REPLYING_EVENTS:
        settings.set_replying_hook(event, replying_command(data))
    warning = f"no hook will run while `disableAllHooks` is set in {path}"
    return Change(path, before, settings.text, warning=warning if settings.parse().get("disableAllHooks") else None)


def plan_disconnect() -> Change:
    settings = _Settings()
    path, before = settings.path, settings.original
    # Settings without the hook need not even be valid.
    if "headway" not in settings.text or not (hooks := settings.our_hooks()):
        return Change(path, before, before)
    # What was there before, with the white space that it held. An empty list goes by its event's name.
    notes = {
        each.event if match[1] == "empty list" else match[1]: bytes.fromhex(match[2] or "").decode()
        for each in hooks
        if (match := _UNDO_NOTE.search(each.command))
    }
    while hooks := settings.our_hooks():
        settings.remove(hooks[0], notes)
    if not settings.parse() and notes.keys() & {"blank", "no file", "no folder"}:
        return Change(path, before, notes.get("blank"), removes_folder="no folder" in notes)
    return Change(path, before, settings.text)


def data_folders() -> set[Path]:
    commands = [shlex.split(each.command) for each in _Settings().our_hooks() if not each.is_replying]
    return {Path(word) for words in commands for word in words[5:6] if os.path.isabs(word)}


def is_connected() -> bool:
    """Return whether every event has a hook that would run. One from an installation that has moved would not."""
    try:
        settings = _Settings()
        commands = [(each.event, shlex.split(each.command)) for each in settings.our_hooks()]
    except (InstallError, ValueError):
        return False
    working = {event for event, words in commands if all(map(os.path.exists, [words[0], *words[3:5]]))}
    return working >= set(EVENTS).difference(LATER_EVENTS) and not settings.parse().get("disableAllHooks")


def diagnose_hooks(last_seen: Mapping[str, datetime]) -> Finding:
    connect = f"headway connect {RUNTIME}"
    if not is_connected():
        detail = "Hooks are not connected, so Headway must guess which agent a permission prompt is blocking."
        return Finding(RUNTIME, "blind", detail, connect)
    if not (hook_at := last_seen.get(reporter.SOURCE)):
        return Finding(RUNTIME, "blind", "Hooks are connected, but none has reported yet.")
    if (last_seen.get(f"{RUNTIME}/transcript", hook_at) - hook_at).total_seconds() > MAX_HOOK_LAG_S:
        age = duration_text(time.time() - hook_at.timestamp())
        detail = f"The hooks went quiet {age} ago, but the transcripts did not. Run this, then restart Claude Code:"
        return Finding(RUNTIME, "broken", detail, connect)
    return Finding(RUNTIME, "ok", "Hooks are connected.")


class _Hook(NamedTuple):
    """One of Headway's hooks in the settings."""

    event: str
    group: int
    position: int
    command: str

    @property
    def path(self) -> json_text.JsonPath:
        return ["hooks", self.event, self.group, "hooks", self.position]

    @property
    def is_replying(self) -> bool:
        return replies.MODE_VARIABLE in self.command


class _Settings:
    """The user's settings file, with edits applied to `text` only."""

    def __init__(self) -> None:
        self.path = Path(config_folder(), "settings.json").absolute()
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

    def our_hooks(self) -> list[_Hook]:
        return [
            _Hook(event, group_index, index, text)
            for event, groups in as_dict(self.parse().get("hooks")).items()
            for group_index, group in enumerate(_as_list(groups))
            for index, handler in enumerate(_as_list(as_dict(group).get("hooks")))
            if _OUR_COMMAND.search(text := str(as_dict(handler).get("command")))
        ]

    def set_hook(self, event: str, command: str, note: str) -> None:
        """Update the event's hook, or add it in a group of its own."""
        if existing := [each for each in self.our_hooks() if each.event == event and not each.is_replying]:
            for each in existing:
                self._set_command(each, command + (match[0] if (match := _UNDO_NOTE.search(each.command)) else ""))
            return
        settings = self.parse()
        if not isinstance(hooks := settings.get("hooks", {}), dict):
            raise InstallError(f"{self.path}: `hooks` is not an object")
        if not isinstance(hooks.get(event, []), list):
            raise InstallError(f"{self.path}: `hooks.{event}` is not a list")
        depth = ("hooks" in settings) + (event in hooks)
        path: json_text.JsonPath = ["hooks", event]
        if not note and not (settings, hooks, hooks.get(event))[depth]:
            note = _undo_note(_EMPTY_AT_DEPTH[depth], json_text.contents(self.text, path[:depth]))
        timeout_s, is_async = STOP_TIMEOUT_S if event == "Stop" else TIMEOUT_S, event not in BLOCKING_EVENTS
        group = {"hooks": [{"type": "command", "command": command + note, "async": is_async, "timeout": timeout_s}]}
        items = ('"hooks": {}', f'"{event}": []', json.dumps(group))
        for level in range(depth, len(items)):
            self.text = json_text.append(self.text, path[:level], items[level])

    def set_replying_hook(self, event: str, command: str) -> None:
        """Update the event's replying hook, or add it to the group of its main hook."""
        hooks = [each for each in self.our_hooks() if each.event == event]
        if existing := next((each for each in hooks if each.is_replying), None):
            self._set_command(existing, command)
        else:
            handler = {"type": "command", "command": command, "timeout": TIMEOUT_S}
            self.text = json_text.append(self.text, hooks[0].path[:-1], json.dumps(handler))

    def remove(self, hook: _Hook, notes: dict[str, str]) -> None:
        """Remove a hook, with each container around it that held nothing else and was not there before."""
        events = self.parse()["hooks"]
        if len(events[hook.event][hook.group]["hooks"]) > 1:
            depth, space = 5, ""
        elif len(events[hook.event]) > 1 or hook.event in notes:
            depth, space = 3, notes.get(hook.event, "")
        elif len(events) > 1 or "empty hooks" in notes:
            depth, space = 2, notes.get("empty hooks", "")
        else:
            depth, space = 1, notes.get("empty file", "")
        self.text = json_text.remove(self.text, hook.path[:depth], leaving=space)

    def _set_command(self, hook: _Hook, command: str) -> None:
        if command != hook.command:
            self.text = json_text.replace(self.text, [*hook.path, "command"], json.dumps(command))


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _undo_note(was: str, space: str) -> str:
    return f" # was {was} {space.encode().hex()}".rstrip()


def _latest_version(folder: Path) -> tuple[int, ...] | None:
    """Return the version of Claude Code that wrote the latest transcript, which needs no running it."""
    with suppress(OSError, ValueError):
        latest = max(folder.glob("projects/*/*.jsonl"), key=os.path.getmtime)
        with latest.open("rb") as file:
            file.seek(max(latest.stat().st_size - (1 << 18), 0))
            rows = [row for row in file if b'"parentUuid"' in row and row.endswith(b"}\n")]
        version = json.loads(rows[-1]).get("version") if rows else None
        return tuple(map(int, str(version).split("."))) if version else None
    return None
