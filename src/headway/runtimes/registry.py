"""Load the installed runtimes from their entry points, which list the built-in ones too, and check plug-ins' work."""

import re
import sys
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from traceback import extract_tb

import msgspec

from headway.model.events import Event
from headway.model.records import Problem
from headway.runtimes.api import Runtime

GROUP = "headway.runtimes"

_PACKAGE = "headway."


def load_runtimes() -> tuple[list[Runtime], list[Problem]]:
    """Return a new instance of each runtime, built-in ones first, and a problem for each that cannot be used."""
    points = _entry_points(*sys.path)
    runtimes: dict[str, Runtime] = {}
    problems = []
    if not any(point.module.startswith(_PACKAGE) for point in points):
        cause = "its built-in runtimes are not registered, so no agent's log can be read; install it again with pip"
        problems.append(Problem("headway", None, cause))
    for point in points:
        try:
            runtime = point.load()()
            if not isinstance(runtime, Runtime):
                raise TypeError("a runtime needs `name`, `folders`, `log_paths`, `detect` and `reader`")
            if not all(isinstance(folder, Path) for folder in runtime.folders()):
                raise TypeError("`folders` must return a list of paths")
            if not re.fullmatch(r"(?!headway$)[\w.-]{1,64}", runtime.name):
                raise ValueError(f"{runtime.name!r} cannot be a runtime's name; use letters, digits and hyphens")
            if runtimes.setdefault(runtime.name, runtime) is not runtime:
                raise ValueError(f"another runtime is already named {runtime.name!r}")
        except (Exception, SystemExit) as error:
            cause = f"this runtime plug-in cannot be loaded ({type(error).__name__}: {error})"
            problems.append(Problem(point.value, None, cause))
    return list(runtimes.values()), problems


@lru_cache(maxsize=1)
def _entry_points(*search_path: str) -> list[EntryPoint]:
    """List the entry points in the order of detection. Headway's own format comes before all others."""
    found = entry_points(group=GROUP)
    return sorted(found, key=lambda point: (not point.module.startswith(_PACKAGE), point.name != "native", point.name))


@lru_cache(maxsize=1)
def default_agents() -> frozenset[str]:
    """Return the names that runtimes give to the agent of an ordinary conversation."""
    return frozenset(getattr(runtime, "default_agent", runtime.name) for runtime in load_runtimes()[0])


def is_built_in(runtime: Runtime) -> bool:
    return type(runtime).__module__.startswith(_PACKAGE)


def validate(event: Event) -> Event:
    """Check a plug-in's event against its annotations, since one that is stored unchecked might never load again."""
    return msgspec.msgpack.decode(msgspec.msgpack.encode(event), type=type(event))


def describe_error(runtime: Runtime, error: Exception) -> str:
    """Say what a plug-in raised, and where. Most messages are left out, because they can quote the log."""
    module = getattr(sys.modules.get(type(runtime).__module__), "__file__", None)
    own = [frame for frame in extract_tb(error.__traceback__) if frame.filename == module]
    place = f" at {Path(own[-1].filename).name}:{own[-1].lineno}" if own else ""
    is_safe = isinstance(error, TypeError | AttributeError | NameError | msgspec.ValidationError)
    is_field = isinstance(error, KeyError) and re.fullmatch(r"'\w{1,32}'", str(error))
    message = f": {str(error)[:200]}" if is_safe or is_field else ""
    return f"the {runtime.name} plug-in raised {type(error).__name__}{place}{message}"
