"""Read which hooks the user has trusted in Codex. Headway never writes this: the consent is the user's to give.

Codex keeps in `config.toml`, for each place in `hooks.json`, a hash of the hook that was trusted there. A hook that is
changed or moved does not run until it is trusted again.
"""

import hashlib
import json
import re
import tomllib
from typing import Any

from headway.install import InstallError
from headway.install.change import read_exact
from headway.install.hooks import Hook, HookSettings
from headway.runtimes.tail import dig


class Trust:
    """The state of the hooks in the settings, by their places when this was created."""

    def __init__(self, settings: HookSettings) -> None:
        self.path = settings.path.with_name("config.toml")
        try:
            config = tomllib.loads((read_exact(self.path) or "").removeprefix("\ufeff"))
        except (InstallError, tomllib.TOMLDecodeError):
            config = {}  # Codex names the fault itself, and runs nothing until it is mended.
        self.hooks_are_off = dig(config, "features", "hooks") is False
        self._states = dig(config, "hooks", "state")
        self._files = settings.path, settings.path.parent.resolve() / settings.path.name
        self._events: Any = settings.parse().get("hooks")

    def is_disabled(self, hook: Hook) -> bool:
        return self._state(hook.event, hook.group, hook.position, "enabled") is False

    def was_trusted(self, hook: Hook) -> bool:
        """Return whether some hook was trusted in this one's place."""
        return bool(self._state(hook.event, hook.group, hook.position, "trusted_hash"))

    def is_trusted(self, hook: Hook) -> bool:
        group = self._events[hook.event][hook.group]
        identity = {"event_name": _snake_case(hook.event), **group, "hooks": [group["hooks"][hook.position]]}
        text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"
        return self._state(hook.event, hook.group, hook.position, "trusted_hash") == digest

    def covers_a_later_group(self, hook: Hook) -> bool:
        """Return whether removing the hook's group would move a hook that was trusted."""
        later = range(hook.group + 1, len(self._events[hook.event]))
        return any(self._covers(hook.event, group, 0) for group in later)

    def covers_a_later_handler(self, hook: Hook) -> bool:
        """Return whether removing the hook from its group would move one that was trusted."""
        return self._covers(hook.event, hook.group, hook.position + 1)

    def _covers(self, event: str, group: int, first: int) -> bool:
        handlers = dig(self._events[event][group], "hooks")
        positions = range(first, len(handlers) if isinstance(handlers, list) else 0)
        return any(self._state(event, group, position, "trusted_hash") for position in positions)

    def _state(self, event: str, group: int, position: int, field: str) -> object:
        keys = (f"{file}:{_snake_case(event)}:{group}:{position}" for file in self._files)
        return next((value for key in keys if (value := dig(self._states, key, field)) is not None), None)


def _snake_case(event: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", event).lower()
