"""The names that the user docs show are a promise, and public_names.txt lists them.

Each line is a group, a colon, and the names in it. JSON fields and configuration keys are grouped by their path in the
document, so the Python classes behind them are free to change. Add a name when you document it, and never remove one.
"""

import inspect
import re
import tempfile
from pathlib import Path

import msgspec
import typer.main

import headway
from headway.calibration import Calibration
from headway.config import Config
from headway.model.events import KINDS, Event
from headway.notify.messages import Message
from headway.runtimes import coverage, jsonl
from headway.runtimes.receipts import ReceiptBuilder
from tests import live
from tests.cli.command import app
from tests.test_docs import PAGES

LINES = Path(__file__).with_name("public_names.txt").read_text().splitlines()
PROMISED = {group: names.split() for group, _, names in (line.partition(":") for line in LINES)}


def parameters(function):
    """Positional parameters carry their position, and required ones a `!`, since callers rely on both."""
    found = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return [
        each.name
        + ("" if each.kind is each.KEYWORD_ONLY else f"@{place}")
        + ("!" if each.default is each.empty else "")
        for place, each in enumerate(found)
    ]


def python_names():
    yield "python headway", headway.__all__
    functions = {name: getattr(headway, name) for name in headway.__all__}
    yield "python headway.runtimes.jsonl", dir(jsonl)
    yield "python headway.runtimes.coverage", dir(coverage)
    yield "python Coverage", coverage.Coverage.__struct_fields__
    owners = {each.__name__: each for each in (headway.Run, jsonl.JsonlRuntime, jsonl.RunBuilder)}
    for path, owner in (owners | {"RunBuilder.receipt": ReceiptBuilder}).items():
        methods = inspect.getmembers(owner, inspect.isfunction)
        functions |= {f"{path}.{name}": method for name, method in methods if not name.startswith("_")}
    yield from ((f"python {name}", parameters(each)) for name, each in functions.items() if inspect.isfunction(each))


def commands(command, name="headway"):
    yield f"command {name}", [flag for each in command.params for flag in each.opts if flag.startswith("-")]
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{name} {word}")


def fields(path, schema, definitions):
    """Yield the fields or the allowed values at each path of a JSON schema."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    properties = schema.get("properties", {})
    if len(tag := properties.get("type", {}).get("enum", ())) == 1:
        path += f"[{tag[0]}]"
    if names := [*properties, *filter(None, schema.get("enum", ()))]:
        yield path, names
    for name, inner in properties.items():
        yield from fields(f"{path}.{name}", inner, definitions)
    nested = [
        *schema.get("anyOf", ()),
        *schema.get("oneOf", ()),
        schema.get("items"),
        schema.get("additionalProperties"),
    ]
    for inner in filter(None, nested):
        yield from fields(path, inner, definitions)


def struct_fields(path, struct):
    [schema], definitions = msgspec.json.schema_components([struct], schema_hook=lambda _: {"type": "string"})
    return fields(path, schema, definitions)


def routes():
    with tempfile.TemporaryDirectory() as home, live.Server(Path(home, "data"), env={"HOME": home}) as server:
        api = server.get("openapi.json")
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            route = f"{method.upper()} {path}"
            yield f"route {route}", [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
            for status, response in operation["responses"].items():
                if status.startswith("2") and (body := response.get("content", {}).get("application/json")):
                    yield from fields(f"reply {route} $", body["schema"], api["components"]["schemas"])


def events():
    yield "event", Event.__struct_fields__
    for name, kind in KINDS.items():
        yield f"event {name}", [field for field in kind.__struct_fields__ if field not in Event.__struct_fields__]


def present_names():
    yield from python_names()
    yield from commands(typer.main.get_command(app))
    yield from struct_fields("config $", Config)
    yield from events()
    yield from struct_fields("json check $", headway.Report)
    yield from struct_fields("json calibrate $", Calibration)
    yield from struct_fields("json webhook $", Message)
    yield from routes()


def test_no_promised_name_is_lost():
    present = {(group, name) for group, names in present_names() for name in (None, *names)}
    promised = [(group, name) for group, names in PROMISED.items() for name in (None, *names)]
    assert [each for each in promised if each not in present] == []


def test_every_promised_name_is_in_the_docs():
    code = " ".join(span for page in PAGES for span in re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.DOTALL))
    shown = set(re.findall(r"[\w-]+", code))
    words = {(group, re.match(r"[\w-]+", name)[0]) for group, names in PROMISED.items() for name in names}
    words |= {(group, re.findall(r"[\w-]+", group)[-1]) for group in PROMISED if " " in group and "$" not in group}
    assert sorted((group, word) for group, word in words if word not in shown) == []
