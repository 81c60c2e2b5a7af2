"""Headway says whether each run of an AI agent is working, waiting, stuck, falsely done or verified, and why."""

# Names load on first use: code that runs inside an agent imports this package too, and must start fast.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from headway.api import check
    from headway.client.instrument import instrument
    from headway.client.sdk import Run, run
    from headway.model.records import OperationRecord, Problem, Report, RunRecord

__all__ = ["OperationRecord", "Problem", "Report", "Run", "RunRecord", "check", "instrument", "run"]

_HOMES = {
    "Run": "headway.client.sdk",
    "check": "headway.api",
    "instrument": "headway.client.instrument",
    "run": "headway.client.sdk",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'headway' has no attribute {name!r}")
    from importlib import import_module

    try:
        home = import_module(_HOMES.get(name, "headway.model.records"))
    except ImportError as error:
        # What is optional is needed only by a call: `from headway import *` must work without it.
        if name == "instrument" and (error.name or "").startswith("opentelemetry"):
            return _without_opentelemetry
        if error.name == _HOMES["check"]:
            return _without_the_whole_package
        raise
    value = globals()[name] = getattr(home, name)
    return value


def __dir__() -> list[str]:
    return __all__


def _without_opentelemetry(*_: object, **__: object) -> None:
    raise ImportError("headway.instrument() needs OpenTelemetry: pip install opentelemetry-sdk")


def _without_the_whole_package(*_: object, **__: object) -> None:
    raise ImportError("headway.check() is not part of headway-sdk: install the whole of Headway in its place")
