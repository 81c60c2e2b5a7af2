"""Put Headway's hook into Claude Code's settings beside the user's own, and take it out again.

The file is edited as text, so the user's layout survives, and no copy of it is kept: it may hold secrets. Removing
the hook also removes the lists and objects that are then empty. Where one of those was there before, or the file
itself was not, a comment at the end of the command says so, which is all that an exact undo needs.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from headway.client import home, hook
from headway.install import InstallError, json_text
from headway.install.change import Change, read
from headway.install.json_text import Step
from headway.runtimes.claude_code.hook import replies
from headway.runtimes.claude_code.hook.handler import BLOCKING_EVENTS

EVENTS = (
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "PostToolUseFailure",
    "PostToolBatch",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "StopFailure",
    "PostCompact",
    "SessionEnd",
)
REPLYING = ("PostToolUse", "PostToolUseFailure")
TIMEOUT_S = 10
STOP_TIMEOUT_S = 35
"""A task's `hold_stop` lets a stop wait for its checks."""
# Before this version, one hook event that Claude Code does not know makes it ignore the whole settings file.
OLDEST_VERSION = (2, 1, 101)

_OURS = re.compile(r" -I -S .*headway/client/hook\.py")
_NOTE = re.compile(
    r" # was (no folder|no file|blank|empty file|empty hooks|empty list)(?: ((?:20|09|0a|0d|efbbbf)+))?$"
)
_EMPTY = ("empty file", "empty hooks", "empty list")  # By depth.


def settings_path() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser().absolute() / "settings.json"


def command(data: Path | None = None) -> str:
    """If Headway or its Python is gone, the shell takes the payload instead, so that Claude Code sees no error."""
    words = [sys.executable, "-I", "-S", hook.__file__, Path(xxhash.__file__).parent.parent, *([data] if data else [])]
    return f"{shlex.join(map(str, words))} 2>/dev/null || cat >/dev/null"


def replying_command(data: Path | None = None) -> str:
    """Claude Code waits for this one, so Python is started only while a nudge is waiting."""
    usual = f'[ -n "$HEADWAY_DATA" ] && f=$HEADWAY_DATA || f={shlex.quote(home.data_folder())}'
    folder = f"f={shlex.quote(str(data))}" if data else usual
    return f'{folder}; [ -d "$f/{replies.FLAG_FOLDER}" ] && {replies.MODE_VARIABLE}=1 {command(data)}'


def _is_replying(handler: dict[str, Any]) -> bool:
    return replies.MODE_VARIABLE in handler["command"]


def is_connected() -> bool:
    """Whether every event has a hook that would run: one of an installation that has since moved does not."""
    path = settings_path()
    try:
        settings = _parsed(path, read(path) or "")
        ours = [(place[1], shlex.split(handler["command"])) for place, handler in _our_hooks(settings)]
    except (InstallError, ValueError):
        return False
    working = {event for event, words in ours if all(map(os.path.exists, [words[0], *words[3:5]]))}
    return working >= set(EVENTS) and not settings.get("disableAllHooks")


def hooks_are_disabled() -> bool:
    path = settings_path()
    return bool(_parsed(path, read(path) or "").get("disableAllHooks"))


def connecting(data: Path | None = None) -> Change:
    """`data` is the server's folder, where that is not the default."""
    if sys.platform == "win32":
        raise InstallError("the hook needs Linux or macOS; Headway reads Claude Code's transcripts without it")
    path = settings_path()
    _refuse_old_version(path.parent)
    before = read(path)
    text, note = before or "", ""
    if not text.strip("\ufeff \t\r\n"):
        was = "no file" if path.parent.exists() else "no folder"
        text, note = "{}\n", _note(was) if before is None else _note("blank", text)
    for event in EVENTS:
        text, note = _with_hook(path, text, event, command(data), note), ""
    for event in REPLYING:
        text = _with_replying_hook(path, text, event, replying_command(data))
    return Change(path, before, text)


def disconnecting() -> Change:
    path = settings_path()
    text = before = read(path)
    if text is None or "headway" not in text:
        return Change(path, before, before)
    notes = _notes(path, text)
    while found := next(_our_hooks(_parsed(path, text)), None):
        text = _without(path, text, found[0], notes)
    if text != before and not _parsed(path, text):
        if "blank" in notes:
            return Change(path, before, notes["blank"])
        if notes.keys() & {"no file", "no folder"}:
            return Change(path, before, None)
    return Change(path, before, text)


def disconnect(change: Change) -> None:
    change.apply()
    if change.before and change.after is None and "no folder" in _notes(change.path, change.before):
        with suppress(OSError):
            change.path.parent.rmdir()


def data_folders() -> set[Path]:
    """The folders that the hooks were connected to with `--data`."""
    path = settings_path()
    commands = [each["command"] for _, each in _our_hooks(_parsed(path, read(path) or "")) if not _is_replying(each)]
    return {Path(word) for text in commands for word in shlex.split(text)[5:6] if os.path.isabs(word)}


def _parsed(path: Path, text: str) -> dict[str, Any]:
    try:
        settings = json.loads(text.removeprefix("\ufeff").rstrip(" \t\r\n") or "{}")
    except json.JSONDecodeError as error:
        raise InstallError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}"
            " (comments and trailing commas are not allowed)"
        ) from None
    if not isinstance(settings, dict):
        raise InstallError(f"{path} does not hold a JSON object")
    return settings


def _our_hooks(settings: dict[str, Any]) -> Iterator[tuple[list[Step], dict[str, Any]]]:
    for event, groups in _items(settings.get("hooks"), dict):
        for group_index, group in _items(groups, list):
            for index, handler in _items(group.get("hooks") if isinstance(group, dict) else None, list):
                if isinstance(handler, dict) and _OURS.search(str(handler.get("command"))):
                    yield ["hooks", event, group_index, "hooks", index], handler


def _items(value: object, kind: type) -> list[tuple[Any, Any]]:
    """Nothing where the user's settings have another shape."""
    if kind is dict:
        return list(value.items()) if isinstance(value, dict) else []
    return list(enumerate(value)) if isinstance(value, list) else []


def _with_hook(path: Path, text: str, event: str, command: str, note: str) -> str:
    settings = _parsed(path, text)
    if ours := [(place, each) for place, each in _our_hooks(settings) if place[1] == event and not _is_replying(each)]:
        for place, handler in ours:
            updated = command + (found[0] if (found := _NOTE.search(handler["command"])) else "")
            if updated != handler["command"]:
                text = json_text.replace(text, [*place, "command"], json.dumps(updated))
        return text
    hooks = settings.get("hooks", {})
    if not isinstance(hooks, dict):
        raise InstallError(f"{path}: `hooks` is not an object")
    if not isinstance(hooks.get(event, []), list):
        raise InstallError(f"{path}: `hooks.{event}` is not a list")
    depth = ("hooks" in settings) + (event in hooks)
    route: list[Step] = ["hooks", event]
    if not note and not (settings, hooks, hooks.get(event))[depth]:
        note = _note(_EMPTY[depth], json_text.inside(text, route[:depth]))
    timeout_s = STOP_TIMEOUT_S if event == "Stop" else TIMEOUT_S
    handler = {
        "type": "command",
        "command": command + note,
        "async": event not in BLOCKING_EVENTS,
        "timeout": timeout_s,
    }
    group = {"hooks": [handler]}
    items = ('"hooks": {}', f'"{event}": []', json.dumps(group))
    for level in range(depth, len(items)):
        text = json_text.append(text, route[:level], items[level])
    return text


def _with_replying_hook(path: Path, text: str, event: str, command: str) -> str:
    """It goes into the group of the event's usual hook."""
    ours = [(place, handler) for place, handler in _our_hooks(_parsed(path, text)) if place[1] == event]
    for place, handler in ours:
        if _is_replying(handler):
            is_current = handler["command"] == command
            return text if is_current else json_text.replace(text, [*place, "command"], json.dumps(command))
    handler = {"type": "command", "command": command, "timeout": TIMEOUT_S}
    return json_text.append(text, ours[0][0][:-1], json.dumps(handler))


def _without(path: Path, text: str, place: list[Step], notes: dict[str, str]) -> str:
    """Remove a hook, with whatever held nothing else and was not there before."""
    settings = _parsed(path, text)
    groups = settings["hooks"][place[1]]
    if len(groups[place[2]]["hooks"]) > 1:
        return json_text.remove(text, place)
    if len(groups) > 1 or place[1] in notes:
        return json_text.remove(text, place[:3], leaving=notes.get(str(place[1]), ""))
    if len(settings["hooks"]) > 1 or "empty hooks" in notes:
        return json_text.remove(text, place[:2], leaving=notes.get("empty hooks", ""))
    return json_text.remove(text, place[:1], leaving=notes.get("empty file", ""))


def _note(was: str, space: str = "") -> str:
    return f" # was {was} {space.encode().hex()}".rstrip()


def _notes(path: Path, text: str) -> dict[str, str]:
    """What was there before, each with the space that it held. An empty list goes by its event's name."""
    return {
        str(place[1]) if found[1] == "empty list" else found[1]: bytes.fromhex(found[2] or "").decode()
        for place, handler in _our_hooks(_parsed(path, text))
        if (found := _NOTE.search(handler["command"]))
    }


def _refuse_old_version(folder: Path) -> None:
    """The latest transcript says which version is in use, without running it."""
    with suppress(OSError, ValueError):
        latest = max(folder.glob("projects/*/*.jsonl"), key=os.path.getmtime)
        with latest.open("rb") as file:
            file.seek(max(latest.stat().st_size - (1 << 18), 0))
            rows = [row for row in file if b'"parentUuid"' in row and row.endswith(b"}\n")]
        stated = json.loads(rows[-1]).get("version") if rows else None
        if stated and tuple(map(int, str(stated).split("."))) < OLDEST_VERSION:
            raise InstallError(
                f"Claude Code {stated}, which wrote your latest conversation, would ignore all your settings over a"
                f" hook that it does not know. Update it to {'.'.join(map(str, OLDEST_VERSION))} or later, send it one"
                " prompt, and connect again. Headway reads its transcripts without hooks too"
            )
