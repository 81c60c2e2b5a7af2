"""Choose the hooks that Codex's `hooks.json` gets, and check them."""

import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from headway.install import InstallError
from headway.install.change import Change
from headway.install.hooks import MAX_LAG_S, STOP_TIMEOUT_S, TIMEOUT_S, HookSettings, hook_command
from headway.model.time import duration_text
from headway.runtimes.api import File
from headway.runtimes.capabilities import Finding
from headway.runtimes.codex import HOOK_SOURCE, ROLLOUT_SOURCE, RUNTIME, home_folder
from headway.runtimes.codex.hook.handler import BLOCKING_EVENTS
from headway.runtimes.codex.hook.mapping import HANDLERS
from headway.runtimes.codex.records import decode_record, version_of
from headway.runtimes.codex.trust import Trust
from headway.runtimes.tail import peek

EVENTS = tuple(HANDLERS)
MIN_VERSION = (0, 177)
# Codex warns at every start about a longer limit for the last two.
TIMEOUTS_S = {"Stop": STOP_TIMEOUT_S, "Interrupt": 3, "SessionEnd": 3}

_HOW_TO_TRUST = 'start `codex` and trust them at "Hooks need review", or under `/hooks`'


def command(data: Path | None = None) -> str:
    return hook_command("codex", data)


def plan_connect(data: Path | None = None) -> Change:
    if sys.platform == "win32":
        raise InstallError("the hook needs Linux or macOS; Headway reads Codex's rollouts without it")
    settings = _settings()
    if (version := _latest_version(settings.path.parent)) and version < MIN_VERSION:
        used, needed = (".".join(map(str, each)) for each in (version, MIN_VERSION))
        raise InstallError(
            f"your latest conversation used Codex {used}, and the hooks need {needed} or later. Update it, start one"
            " new conversation, and connect again. Until then, Headway reads its rollouts without hooks"
        )
    for event in EVENTS:
        timeout_s = TIMEOUTS_S.get(event, TIMEOUT_S)
        settings.set_hook(event, command(data), is_async=event not in BLOCKING_EVENTS, timeout_s=timeout_s)
    trust = Trust(settings)
    step = f"Codex runs no new or changed hook without your consent, nor does `codex exec`: {_HOW_TO_TRUST}."
    return Change(
        settings.path,
        settings.original,
        settings.text,
        warning=_obstacle(settings, trust),
        next_step=None if all(map(trust.is_trusted, settings.our_hooks())) else step,
    )


def plan_disconnect() -> Change:
    settings = _settings()
    if "headway" not in settings.text:
        return settings.plan_removal()
    trust = Trust(settings)
    moved = ", ".join(each.event for each in settings.our_hooks() if trust.covers_a_later_handler(each))
    # An empty group keeps the user's later hooks in the places where they are trusted.
    change = settings.plan_removal(keeps_group=trust.covers_a_later_group)
    warning = f"your hooks that shared a group with Headway's ({moved}) have moved, so {_HOW_TO_TRUST}"
    return replace(change, warning=warning) if moved else change


def data_folders() -> set[Path]:
    return _settings().data_folders()


def diagnose_hooks(last_seen: Mapping[str, datetime]) -> Finding:
    connect = f"headway connect {RUNTIME}"
    try:
        settings = _settings()
        is_connected = settings.working_events() >= set(EVENTS)
    except (InstallError, ValueError):
        is_connected = False
    if not is_connected:
        detail = "Hooks are not connected, so a permission prompt is seen late or never, and no recovery is delivered."
        return Finding(RUNTIME, "blind", detail, connect, hooks_work=False)
    trust, hook_at = Trust(settings), last_seen.get(HOOK_SOURCE)
    if obstacle := _obstacle(settings, trust):
        return Finding(RUNTIME, "blind", f"Hooks are connected, but {obstacle}.", hooks_work=False)
    # Another version may hash a hook in another way, so a report since the file last changed counts for more.
    has_reported = hook_at and hook_at.timestamp() > settings.path.stat().st_mtime
    if not all(map(trust.was_trusted if has_reported else trust.is_trusted, settings.our_hooks())):
        detail = f"Hooks are connected, but Codex needs your consent: {_HOW_TO_TRUST}."
        return Finding(RUNTIME, "blind", detail, "codex", hooks_work=False)
    if not hook_at:
        return Finding(RUNTIME, "blind", "Hooks are connected and trusted, but none has reported yet.", hooks_work=True)
    if (last_seen.get(ROLLOUT_SOURCE, hook_at) - hook_at).total_seconds() > MAX_LAG_S:
        # Not `broken`: reviews and polls fire no hook.
        age = duration_text(time.time() - hook_at.timestamp())
        detail = f"The hooks went quiet {age} ago, but the rollouts did not. See `/hooks`."
        return Finding(RUNTIME, "blind", detail, hooks_work=False)
    return Finding(RUNTIME, "ok", "Hooks are connected and trusted.", hooks_work=True)


def _settings() -> HookSettings:
    return HookSettings(Path(home_folder(), "hooks.json"))


def _obstacle(settings: HookSettings, trust: Trust) -> str | None:
    """Return the setting of the user's that keeps Headway's hooks from running."""
    if trust.hooks_are_off:
        return f"no hook will run while `features.hooks` is false in {trust.path}"
    if off := [each.event for each in settings.our_hooks() if trust.is_disabled(each)]:
        return f"these are switched off under `/hooks` in Codex: {', '.join(off)}"
    return None


def _latest_version(folder: Path) -> tuple[int, ...]:
    """Return the version of Codex that began the latest thread, which needs no running it."""
    latest = max(folder.glob("sessions/*/*/*/rollout-*.jsonl"), default=None)
    header = latest and next(peek(File(latest, latest.name), decode_record), None)
    return version_of(header.payload) if header else ()
