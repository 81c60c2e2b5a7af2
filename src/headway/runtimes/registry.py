"""Load the installed runtimes from their entry points. The built-in ones are registered like any other."""

import sys
from functools import lru_cache
from importlib.metadata import EntryPoint, entry_points

from headway.model.records import Problem
from headway.runtimes.api import Runtime

GROUP = "headway.runtimes"


def load_runtimes() -> tuple[list[Runtime], list[Problem]]:
    """Return a new instance of each runtime, built-in ones first, and a problem for each that cannot be used."""
    points = _entry_points(*sys.path)
    runtimes: dict[str, Runtime] = {}
    problems = []
    if not any(_is_built_in(point.module) for point in points):
        cause = "its built-in runtimes are not registered, so no agent's log can be read; install it again with pip"
        problems.append(Problem("headway", None, cause))
    for point in points:
        try:
            runtime = point.load()()
            if not isinstance(runtime, Runtime):
                raise TypeError("a runtime needs `name`, `folders`, `log_paths`, `detect` and `reader`")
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
    return sorted(found, key=lambda point: (not _is_built_in(point.module), point.name != "native", point.name))


def _is_built_in(module: str) -> bool:
    return module.startswith("headway.")
