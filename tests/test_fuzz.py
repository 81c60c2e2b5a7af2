"""Damage real input at random. A parser may complain of it, but must not fail.

Each run of the suite tries the same few cases. HEADWAY_FUZZ=5000 tries so many new ones of each kind.
"""

import json
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headway import api, config
from headway.model.events import KINDS
from headway.storage.codec import encode_event
from tests import live
from tests.otlp import telemetry
from tests.otlp.telemetry import Receiver

TESTS = Path(__file__).parent
CASES = int(os.environ.get("HEADWAY_FUZZ", 0))
fuzzing = settings(
    max_examples=CASES or 25,
    derandomize=not CASES,
    database=None,
    deadline=None,
    phases=["generate"],
    suppress_health_check=list(HealthCheck),
)

SAMPLES = {
    "native": [*TESTS.glob("engine/cases/*.ndjson"), *TESTS.parent.glob("examples/*.jsonl")],
    "claude-code": list(TESTS.glob("runtimes/claude_code/captures/*/projects/*/*.jsonl")),
    "codex": list(TESTS.glob("runtimes/codex/captures/*/*.jsonl")),
    "copilot-cli": list(TESTS.glob("runtimes/copilot_cli/captures/*.jsonl")),
    "gemini-cli": list(TESTS.glob("runtimes/gemini_cli/captures/*/chats/*.jsonl")),
    "openclaw": list(TESTS.glob("runtimes/openclaw/captures/*/agents/*/sessions/*.jsonl")),
    "otlp": list(TESTS.glob("otlp/captures/*.jsonl")),
}
EXTREMES = [
    *(None, True, 0, -1, 0.5, 1e-320, 1e11, 1e18, 1e308, -1e308, 2**63, 2**64, 10**40, float("inf"), float("nan")),
    *(
        "",
        " ",
        "\0",
        "\ud800",
        "\uffff",
        "é" * 600,
        "-1",
        "1e999",
        "NaN",
        "9" * 5000,
        "²",
        "..",
        "/",
        "*",
        "[",
        "~x",
        "${",
    ),
    *(
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59-23:59",
        "2026-01-01T00:00",
        "1970-01-01T00:00:00Z",
        "99999999d",
    ),
    *([], {}, [[]], [None], [{}], [1, "a"], {"": None}, {"type": []}, {"stringValue": {}}, {"arrayValue": 1}),
]
FIELDS = sorted({name for kind in KINDS.values() for name in kind.__struct_fields__} | {"held_s", "input_hash"})


def places(value):
    for key, inner in list(value.items() if isinstance(value, dict) else enumerate(value)):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def damaged(records, random):
    """Values are dropped, made extreme, or copied from elsewhere, which makes loops and double ids."""
    found = list(places(records))
    for holder, key in random.sample(found, min(random.choice([1, 2, 5, 20]), len(found))):
        namesakes = [each[name] for each, name in found if isinstance(each, dict) and name in each]
        with suppress(LookupError):
            match random.randrange(6):
                case 0:
                    del holder[key]
                case 1:
                    holder[key] = json.loads(json.dumps(random.choice(namesakes)))
                case 2 if isinstance(holder, dict) and "kind" in holder:
                    holder["kind"] = random.choice(sorted(KINDS))
                    holder[random.choice(FIELDS)] = random.choice([holder.get("run"), 1, *EXTREMES])
                case _:
                    holder[key] = json.loads(json.dumps(random.choice(EXTREMES)))
    return records


def corrupted(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 3])):
        at = random.randrange(len(data) + 1)
        data[at : at + random.choice([0, 1, 1, 9])] = random.randbytes(random.choice([0, 1, 1]))
    return bytes(data)


def damaged_lines(kind, random):
    path = random.choice(sorted(SAMPLES[kind]))
    records = damaged([json.loads(line) for line in path.read_text().splitlines() if line.strip()], random)
    data = (json.dumps(records, indent=1) if random.random() < 0.1 else "\n".join(map(json.dumps, records))).encode()
    return path.name, corrupted(data, random) if random.random() < 0.2 else data


def damaged_export(random):
    request = random.choice(telemetry.exports_in(random.choice(sorted(SAMPLES["otlp"]))))
    signal = telemetry.SIGNALS[next(iter(request))]
    if random.random() < 0.5:
        return signal, corrupted(telemetry.as_protobuf(request), random), False
    return signal, json.dumps(damaged(request, random)).encode(), True


randoms = st.randoms(use_true_random=True)


@pytest.mark.parametrize("kind", SAMPLES)
@fuzzing
@given(random=randoms)
def test_a_damaged_file_still_gives_a_report(kind, random):
    name, data = damaged_lines(kind, random)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        report = api.check(Path(folder, name), now="last")
    assert "runs" in json.loads(msgspec.json.encode(report))


@fuzzing
@given(random=randoms)
def test_a_damaged_export_gives_events_that_can_be_stored_or_a_cause(random):
    signal, body, is_json = damaged_export(random)
    events = []
    with suppress(ValueError):
        _, events = Receiver().receive(signal, body, is_json=is_json, received_at=1.8e9)
    assert all(map(encode_event, events))


@fuzzing
@given(random=randoms)
def test_a_damaged_configuration_is_loaded_or_its_file_is_named(random):
    blocks = [block for page in sorted(TESTS.parent.glob("docs/**/*.md")) for block in page.read_text().split("```")]
    text = random.choice([block.removeprefix("toml") for block in blocks if block.startswith("toml")])
    for _ in range(random.choice([1, 2])):
        start, end = random.choice([each.span() for each in re.finditer(r'"[^"\n]*"|(?<== )[\w.]+', text)] or [(0, 0)])
        value = json.dumps(random.choice(EXTREMES)).replace("Infinity", "inf").replace("NaN", "nan")
        text = text[:start] + value + text[end:]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "headway.toml")
        path.write_bytes(corrupted(text.encode(), random) if random.random() < 0.3 else text.encode())
        try:
            outcome = config.load(path)
        except ValueError as error:
            outcome = str(error)
    assert isinstance(outcome, config.Config) or "headway.toml" in outcome


def test_no_request_makes_the_server_fail(server):
    writers = [live.bearer(live.make_token(server.data, name, "writer", "verifier")) for name in ("ann", "bob")]
    paths = server.get("openapi.json")["paths"]
    routes = [(m, path, each.get("parameters", [])) for path in paths for m, each in paths[path].items()]
    routes = [route for route in routes if "changes" not in route[1]]
    pages = ("/", "/runs/{run}", "/operations/{operation}", "/incidents", "/incidents/{id}", "/login")
    filters = [{"name": name} for name in ("q", "state", "operation", "since", "cursor", "page", "view")]
    routes += [("get", path, filters) for path in pages]

    @fuzzing
    @given(random=randoms)
    def ask(random):
        def text(*_):
            return quote(str(random.choice([*EXTREMES, *["1", "op", "coder"] * 9])), safe="", errors="surrogatepass")

        sender = random.choice([{}, *writers])
        signal, export, is_json = damaged_export(random)
        content_type = {"Content-Type": "application/json" if is_json else "application/x-protobuf"}
        replies = [
            server.http.post("/api/v1/events", content=damaged_lines("native", random)[1], headers=sender),
            server.http.post(f"/v1/{signal}", content=export, headers=sender | content_type),
        ]
        for method, path, parameters in random.sample(routes, 4):
            query = "&".join(f"{each['name']}={text()}" for each in parameters if random.random() < 0.3)
            headers = server.credential("operator") if "inbox" not in path and "hosts" not in path else writers[0]
            if random.random() < 0.3:
                names = ["Host", "Origin", "Cookie", "Authorization", "Content-Type", "Content-Encoding", "Accept"]
                headers = {random.choice(names): random.choice([text()[:99] or "x", "[", "a:b", b"Bearer \xff", ";="])}
            body = json.dumps(random.choice(EXTREMES)) if method == "post" else None
            url = f"{re.sub(r'{[a-z]+}', text, path)}?{query}"
            replies.append(server.http.request(method, url, content=body, headers=headers))
        assert [reply.request.url for reply in replies if reply.is_server_error] == [], server.log.read_text()[-3000:]

    ask()
    server.runs()
    assert "Traceback" not in server.log.read_text()
