"""Keep `headway serve` running for this user, as a systemd user unit or a launchd agent."""

import os
import plistlib
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from headway.install import InstallError
from headway.install.change import Change, file_errors, read_exact
from headway.runtimes.capabilities import ReadsVariables
from headway.runtimes.registry import load_runtimes

_TIMEOUT_S = 60
_ADVICE_WITHOUT_MANAGER = "start `headway serve` with this system's own tools"


class Systemd:
    advice = (
        "It is running, and starts when you log in. To start it at boot instead, run `loginctl enable-linger`.\n"
        "To read its log, run `journalctl --user -u headway`."
    )
    _UNIT = "headway.service"

    def __init__(self) -> None:
        self.path = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "systemd/user" / self._UNIT

    def render(self, argv: list[str], environment: dict[str, str], data: Path) -> str:
        # `$` expands in a command's arguments, but not in the program's path or in a variable's value.
        command = " ".join(map(self._quote, [argv[0], *(word.replace("$", "$$") for word in argv[1:])]))
        variables = "".join(f"Environment={self._quote(f'{name}={value}')}\n" for name, value in environment.items())
        return (
            "[Unit]\nDescription=Headway, the health monitor for AI agents\n\n"
            f"[Service]\nExecStart={command}\n{variables}Restart=on-failure\nRestartSec=5\n\n"
            "[Install]\nWantedBy=default.target\n"
        )

    def parse_argv(self, text: str) -> list[str]:
        command = match[1] if (match := re.search(r"^ExecStart=(.*)", text, re.MULTILINE)) else ""
        return [word.replace("%%", "%").replace("$$", "$") for word in shlex.split(command)]

    def start(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self._UNIT)
        _run("systemctl", "--user", "restart", self._UNIT)

    def remove(self) -> None:
        _run("systemctl", "--user", "disable", "--now", self._UNIT)
        self.path.unlink()
        _run("systemctl", "--user", "daemon-reload")

    @staticmethod
    def _quote(text: str) -> str:
        escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
        return f'"{escaped}"'


class Launchd:
    advice = "It is running, and starts when you log in. Its log is `service.log` in the data folder."
    _LABEL = "headway.serve"

    def __init__(self) -> None:
        self.path = Path.home() / "Library/LaunchAgents" / f"{self._LABEL}.plist"
        self._domain = f"gui/{os.getuid()}"

    def render(self, argv: list[str], environment: dict[str, str], data: Path) -> str:
        agent = {
            "Label": self._LABEL,
            "ProgramArguments": argv,
            "EnvironmentVariables": environment,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "StandardOutPath": str(data / "service.log"),
            "StandardErrorPath": str(data / "service.log"),
        }
        return plistlib.dumps(agent).decode()

    def parse_argv(self, text: str) -> list[str]:
        return list(plistlib.loads(text.encode()).get("ProgramArguments", []))

    def start(self) -> None:
        self._stop()
        _run("launchctl", "bootstrap", self._domain, str(self.path))

    def remove(self) -> None:
        self._stop()
        self.path.unlink()

    def _stop(self) -> None:
        service = f"{self._domain}/{self._LABEL}"
        if _run("launchctl", "print", service, may_fail=True):
            _run("launchctl", "bootout", service)


Manager = Systemd | Launchd


def _system_manager() -> Manager | None:
    platform = str(sys.platform)
    return Launchd() if platform == "darwin" else Systemd() if platform == "linux" else None


def installed() -> Manager | None:
    """Return the service manager, if the service is installed."""
    manager = _system_manager()
    return manager if manager and manager.path.exists() else None


def install(data: Path, options: Sequence[str] = ()) -> Manager:
    """Start `headway serve` with these options, now and at every login."""
    if not (manager := _system_manager()):
        raise InstallError(f"a service needs systemd or launchd; {_ADVICE_WITHOUT_MANAGER}")
    # -P keeps the working folder, which is the user's home, off the module path.
    argv = [sys.executable, "-P", "-m", "headway", "serve", "--data", str(data), *options]
    # A service gets almost no environment. It needs these to find logs, its configuration and the checks' programs.
    names = [name for each in load_runtimes()[0] if isinstance(each, ReadsVariables) for name in each.variables]
    names = ["PATH", *names, "XDG_CONFIG_HOME", "HEADWAY_CONFIG"]
    environment = {name: value for name in names if (value := os.environ.get(name))}
    change = Change(manager.path, read_exact(manager.path), manager.render(argv, environment, data))
    with file_errors(data):
        data.mkdir(0o700, parents=True, exist_ok=True)
    change.apply()
    try:
        manager.start()
    except InstallError:
        Change(change.path, change.after, change.before).apply()
        raise
    return manager


def remove() -> bool:
    """Stop and remove the service. Return whether there was one."""
    if manager := installed():
        with file_errors(manager.path):
            manager.remove()
    return manager is not None


def data_folder() -> Path | None:
    """Return the installed service's data folder."""
    argv = manager.parse_argv(read_exact(manager.path) or "") if (manager := installed()) else []
    return Path(argv[argv.index("--data") + 1]) if "--data" in argv[:-1] else None


def _run(*argv: str, may_fail: bool = False) -> bool:
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S)
    except FileNotFoundError:
        raise InstallError(f"`{argv[0]}` was not found; {_ADVICE_WITHOUT_MANAGER}") from None
    except subprocess.TimeoutExpired:
        raise InstallError(f"`{shlex.join(argv)}` did not finish in {_TIMEOUT_S} s") from None
    if done.returncode and not may_fail:
        cause = (done.stderr or done.stdout).decode(errors="replace").strip() or f"exit code {done.returncode}"
        raise InstallError(f"`{shlex.join(argv)}` failed: {cause}")
    return not done.returncode
