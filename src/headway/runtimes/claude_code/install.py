"""Choose the hooks that Claude Code's settings get, and check them."""

import json
import os
import shlex
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from headway.client import home
from headway.install import InstallError
from headway.install.change import Change
from headway.install.hooks import MAX_LAG_S, STOP_TIMEOUT_S, TIMEOUT_S, HookSettings, hook_command
from headway.model.time import duration_text
from headway.runtimes.capabilities import Finding
from headway.runtimes.claude_code import HOOK_SOURCE, RUNTIME, config_folder
from headway.runtimes.claude_code.hook import replies
from headway.runtimes.claude_code.hook.handler import BLOCKING_EVENTS
from headway.runtimes.claude_code.hook.mapping import HANDLERS

EVENTS = tuple(HANDLERS)
REPLYING_EVENTS = ("PostToolUse", "PostToolUseFailure")
# Older versions send no prompt id, so their hooks could name no run.
MIN_VERSION = (2, 1, 196)
# A version that does not know an event warns about it, so these are left out below the first that is known to.
LATER_EVENTS = {"Interrupt": (2, 1, 358)}

NO_STATUS_FILES = Finding(
    RUNTIME,
    "blind",
    "This version writes no status files, so a killed process only looks slow.",
    "claude update",
    lowers={"killed": "no", "permissions": "hooks"},
)


def command(data: Path | None = None) -> str:
    return hook_command("claude_code", data)


def replying_command(data: Path | None = None) -> str:
    """Return the command that delivers a nudge. Claude Code waits for it, so it starts Python only if one is ready."""
    default = f'[ -n "$HEADWAY_DATA" ] && f=$HEADWAY_DATA || f={shlex.quote(home.data_folder())}'
    folder = f"f={shlex.quote(str(data))}" if data else default
    return f'{folder}; [ -d "$f/{replies.FLAG_FOLDER}" ] && {replies.MODE_VARIABLE}=1 {command(data)}'


def plan_connect(data: Path | None = None) -> Change:
    if sys.platform == "win32":
        raise InstallError("the hook needs Linux or macOS; Headway reads Claude Code's transcripts without it")
    settings = _settings()
    path, before = settings.path, settings.original
    version = _latest_version(path.parent)
    if version and version < MIN_VERSION:
        used, needed = (".".join(map(str, each)) for each in (version, MIN_VERSION))
        raise InstallError(
            f"your latest conversation used Claude Code {used}, whose hooks do not say which prompt they belong to."
            f" Update it to {needed} or later, send it one prompt, and connect again. Until then, Headway reads its"
            " transcripts without hooks"
        )
    for event in EVENTS:
        if not version or version >= LATER_EVENTS.get(event, MIN_VERSION):
            timeout_s = STOP_TIMEOUT_S if event == "Stop" else TIMEOUT_S
            settings.set_hook(event, command(data), is_async=event not in BLOCKING_EVENTS, timeout_s=timeout_s)
    for event in REPLYING_EVENTS:
        settings.set_guarded_hook(event, replying_command(data))
    warning = f"no hook will run while `disableAllHooks` is set in {path}"
    return Change(path, before, settings.text, warning=warning if settings.parse().get("disableAllHooks") else None)


def plan_disconnect() -> Change:
    return _settings().plan_removal()


def data_folders() -> set[Path]:
    return _settings().data_folders()


def is_connected() -> bool:
    """Return whether every event has a hook that would run."""
    try:
        settings = _settings()
        working = settings.working_events()
    except (InstallError, ValueError):
        return False
    return working >= set(EVENTS).difference(LATER_EVENTS) and not settings.parse().get("disableAllHooks")


def diagnose_hooks(last_seen: Mapping[str, datetime]) -> Finding:
    connect = f"headway connect {RUNTIME}"
    if not is_connected():
        detail = "Hooks are not connected, so Headway must guess which agent a permission prompt is blocking."
        return Finding(RUNTIME, "blind", detail, connect, hooks_work=False)
    if not (hook_at := last_seen.get(HOOK_SOURCE)):
        return Finding(RUNTIME, "blind", "Hooks are connected, but none has reported yet.", hooks_work=True)
    if (last_seen.get(f"{RUNTIME}/transcript", hook_at) - hook_at).total_seconds() > MAX_LAG_S:
        age = duration_text(time.time() - hook_at.timestamp())
        detail = f"The hooks went quiet {age} ago, but the transcripts did not. Run this, then restart Claude Code:"
        return Finding(RUNTIME, "broken", detail, connect, hooks_work=False)
    return Finding(RUNTIME, "ok", "Hooks are connected.", hooks_work=True)


def _settings() -> HookSettings:
    return HookSettings(Path(config_folder(), "settings.json"))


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
