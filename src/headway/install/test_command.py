"""Find the command that runs a repository's tests."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_TASK_RUNNERS = (
    (("mise.toml", ".mise.toml"), r"""^\[tasks\.["']?test["']?\]|^\[tasks\][^\[]*^test *=""", ("mise", "run", "test")),
    (("justfile", "Justfile", ".justfile"), r"^@?test(?: [^:\n]*)?:(?!=)", ("just", "test")),
    (("GNUmakefile", "makefile", "Makefile"), r"^(?:[\w-]+ +)*test(?: +[\w-]+)* *:(?!=)", ("make", "test")),
)
_NODE_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "bun.lock": "bun", "bun.lockb": "bun"}
_PYTHON_TESTS = ("test_*.py", "*_test.py", "test*/**/test_*.py", "test*/**/*_test.py", "*/test*/test_*.py")


def find_test_command(top: Path) -> tuple[str, ...] | None:
    """Return the likeliest command, and of several one whose program is installed."""
    found = list(_candidates(top))
    return next((argv for argv in found if shutil.which(argv[0])), next(iter(found), None))


def _candidates(top: Path) -> Iterator[tuple[str, ...]]:
    # A task named `test` is how the project itself says to run them.
    for names, pattern, argv in _TASK_RUNNERS:
        if any(re.search(pattern, _text(top / name), re.MULTILINE) for name in names):
            yield argv
    if any((top / folder / "test").is_file() for folder in ("mise-tasks", ".mise/tasks")):
        yield "mise", "run", "test"
    with suppress(ValueError, LookupError, TypeError):
        if "no test specified" not in json.loads(_text(top / "package.json"))["scripts"]["test"]:
            manager = next((name for lock, name in _NODE_LOCKS.items() if (top / lock).exists()), "npm")
            yield ("bun", "run", "test") if manager == "bun" else (manager, "test")
    if (top / "Cargo.toml").exists():
        yield "cargo", "test"
    if (top / "go.mod").exists():
        yield "go", "test", "./..."
    if tests := next(filter(None, (next(top.glob(pattern), None) for pattern in _PYTHON_TESTS)), None):
        yield from _python_commands(top, tests)


def _python_commands(top: Path, test_file: Path) -> Iterator[tuple[str, ...]]:
    for tool in ("uv", "poetry"):
        if (top / f"{tool}.lock").exists():
            yield tool, "run", "pytest", "-q"
    # An environment is named by its full path, since the server may run without it being activated.
    on_path = shutil.which("pytest")
    for folder in (top / ".venv/bin", top / "venv/bin", *([Path(on_path).parent] if on_path else [])):
        if (folder / "pytest").exists() and (folder / "python").exists():
            yield os.path.abspath(folder / "python"), "-m", "pytest", "-q"
    if on_path or "unittest" not in _text(test_file):
        yield "pytest", "-q"
    else:
        yield "python3", "-m", "unittest", "discover", "-s", test_file.parent.relative_to(top).as_posix()


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8-sig", errors="replace")
    return ""
