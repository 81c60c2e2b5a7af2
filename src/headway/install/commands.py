"""Complete the commands that Headway offers, so that they act on the server in question and not on the default one."""

import os
import shlex
from pathlib import Path

from msgspec import Struct

from headway.client import home

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 4318

_SERVING = ("--data", "--config", "--host", "--port")
# By the words that a command begins with. FILE is the configuration, as an argument.
_OPTIONS_OF: dict[str, tuple[str, ...]] = {
    "headway serve": _SERVING,
    "headway service install": _SERVING,
    "headway connect": ("--data",),
    "headway token create": ("--data",),
    "headway init": ("FILE",),
    "headway config check": ("FILE",),
}


class ServerOptions(Struct, frozen=True):
    """How a server is started. It holds local paths, so only the server's own account may see it."""

    data: str
    config: str | None = None
    """None for the file that a command finds by itself."""
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    others: list[str] = []
    """The names of its other options, which `headway service install` does not take."""

    def complete(self, command: str) -> str:
        """Add the options that one of Headway's commands still lacks. Leave any other command as it is."""
        if command.startswith("headway run ") and not self._has_default_data:
            return f"HEADWAY_DATA={shlex.quote(self.data)} {command}"
        values = {
            "--data": None if self._has_default_data else self.data,
            "--config": self.config,
            "FILE": self.config,
            "--host": None if self.host == DEFAULT_HOST else self.host,
            "--port": None if self.port == DEFAULT_PORT else str(self.port),
        }
        options = next((each for start, each in _OPTIONS_OF.items() if f"{command} ".startswith(f"{start} ")), ())
        for option in options:
            if value := values[option]:
                words = f" {shlex.join([value] if option == 'FILE' else [option, value])}"
                command += "" if words in command else words
        return command

    @property
    def _has_default_data(self) -> bool:
        # The command may be pasted in a shell that lacks this process's HEADWAY_DATA, or in the one that has it.
        return not os.environ.get("HEADWAY_DATA") and is_same_folder(self.data, home.default_folder())


def is_same_folder(one: Path | str, other: Path | str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)
