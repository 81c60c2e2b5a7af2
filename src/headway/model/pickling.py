"""Build and pickle events by position. Their own constructors take only keywords, which is three times slower."""

import copyreg
import pickle
from collections.abc import Callable
from functools import cache, partial
from typing import IO, Any

from msgspec.structs import astuple, fields

from headway.model import events as ev

_KINDS = [each for each in vars(ev).values() if isinstance(each, type) and issubclass(each, ev.Event)]


@cache
def constructor(kind: type[ev.Event], names: tuple[str, ...]) -> Callable[..., ev.Event]:
    """Return a function that builds an event from the values of these fields. A list is made a tuple."""
    defaults = {field.name: field.default for field in fields(kind)}
    values = {name: f"tuple({name})" if defaults[name] == () else name for name in names}
    # Most events have the same time twice, and one object for both saves a twentieth of their memory.
    values["event_at"] = "observed_at if event_at == observed_at else event_at"
    given = (f"{name}={value}" for name, value in values.items())
    build: Callable[..., ev.Event] = eval(f"lambda {', '.join(names)}: kind({', '.join(given)})", {"kind": kind})
    return build


class _Constructor(partial[ev.Event]):
    """Stands in a pickle for a kind's constructor, which has no name to be imported by."""

    def __reduce__(self) -> Any:
        kind: Any = self.func
        return constructor, (kind, kind.__struct_fields__)


def _reducer(build: _Constructor) -> Callable[[ev.Event], Any]:
    return lambda event: (build, astuple(event))


class Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.dispatch_table = copyreg.dispatch_table | _REDUCERS


_REDUCERS = {kind: _reducer(_Constructor(kind)) for kind in _KINDS}
