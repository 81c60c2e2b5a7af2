"""What programs may rely on is listed in public_names.txt. A line is added there on purpose, and never removed.

python -m tests.test_public_names >> tests/public_names.txt    adds the new ones
"""

import inspect
import tempfile
from pathlib import Path

import msgspec
import typer.main

import headway
from headway.calibration.groups import Calibration
from headway.cli.app import app
from headway.config import Config
from headway.doctor import Finding
from headway.engine.timeline import Timeline
from headway.model.events import KINDS, Event
from headway.notify.messages import Message
from tests import live

PINNED = Path(__file__).with_name("public_names.txt")


def arguments(name, function):
    yield f"python {name}"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self":
            position = "" if each.kind is each.KEYWORD_ONLY else f" at {place}"
            yield f"python {name}({each.name}){position}{' required' if each.default is each.empty else ''}"


def python_names():
    for name in headway.__all__:
        if inspect.isfunction(value := getattr(headway, name)):
            yield from arguments(name, value)
            continue
        yield f"python {name}"
        for member, inner in inspect.getmembers(value):
            if not member.startswith("_") and not issubclass(value, msgspec.Struct):
                yield from arguments(f"{name}.{member}", inner) if callable(inner) else [f"python {name}.{member}"]


def flags(command, name="headway"):
    yield f"command {name}"
    yield from (f"command {name} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{name} {word}")


def choices(schema):
    yield from schema.get("enum", ())
    for inner in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])):
        yield from choices(inner)


def fields(what, schemas):
    for name, schema in schemas.items():
        for field, inner in schema.get("properties", {}).items():
            yield f"{what} {name}.{field}"
            yield from (f"{what} {name}.{field} = {choice}" for choice in choices(inner))


def routes():
    with tempfile.TemporaryDirectory() as home, live.Server(Path(home, "data"), env={"HOME": home}) as server:
        described = server.get("openapi.json")
    for path, methods in described["paths"].items():
        for method, each in methods.items():
            yield f"route {method.upper()} {path}"
            queries = (one["name"] for one in each.get("parameters", ()) if one["in"] == "query")
            yield from (f"route {method.upper()} {path}?{name}" for name in queries)
    yield from fields("json", described["components"]["schemas"])


def events():
    yield from (f"event *.{field}" for field in Event.__struct_fields__)
    for name, kind in KINDS.items():
        yield f"event {name}"
        yield from (f"event {name}.{field}" for field in set(kind.__struct_fields__) - set(Event.__struct_fields__))


def public_names():
    def schemas(*types):
        return msgspec.json.schema_components(types, schema_hook=lambda _: {"type": "string"})[1]

    printed = fields("json", schemas(headway.Report, Timeline, Calibration, Finding, Message))
    configured = fields("config", schemas(Config))
    return {*python_names(), *flags(typer.main.get_command(app)), *routes(), *events(), *printed, *configured}


def test_nothing_public_is_lost_or_added_by_accident():
    pinned, present = set(PINNED.read_text().splitlines()), public_names()
    assert {"lost": sorted(pinned - present), "new": sorted(present - pinned)} == {"lost": [], "new": []}


if __name__ == "__main__":
    for line in sorted(public_names() - set(PINNED.read_text().splitlines())):
        print(line)
