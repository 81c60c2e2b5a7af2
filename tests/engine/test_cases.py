"""The rules as data: each file in `cases/`, against what `expected.json` says of it."""

import json
import random
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import asdict

import headway
from headway import api
from headway.reading import read
from tests.story import verdict_of

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expected.json").read_bytes())


def disturbed(path, folder):
    """Each line twice, in any order, and each source's clock wrong by up to an hour."""
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    for row in rows:
        if "event_at" in row:
            skew = timedelta(seconds=random.Random(row["source"]).randint(-3600, 3600))
            row["event_at"] = (datetime.fromisoformat(row["event_at"]) + skew).isoformat()
    rows = random.Random(0).sample(rows * 2, 2 * len(rows))
    (folder / path.name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / path.name


@pytest.mark.parametrize("disturb", [False, True], ids=["as written", "disturbed"])
@pytest.mark.parametrize("name", EXPECTED)
def test_verdicts(name, disturb, tmp_path):
    path, expected = CASES / f"{name}.ndjson", EXPECTED[name]
    report = headway.check(disturbed(path, tmp_path) if disturb else path, now=expected["now"])
    found = {
        "runs": {run.run: verdict_of(run) for run in report.runs},
        "root_causes": {run.run: run.root_cause for run in report.runs},
        "leanings": {run.run: run.leaning for run in report.runs},
        "operations": {operation.operation: operation.diagnoses for operation in report.operations},
    }
    assert not report.problems
    for aspect in found.keys() & expected.keys():
        assert {key: found[aspect][key] for key in expected[aspect]} == expected[aspect]


@pytest.mark.parametrize("name", [name for name in EXPECTED if "timeline" in EXPECTED[name]])
def test_timeline(name):
    summary = api.timeline(read([CASES / f"{name}.ndjson"], now=EXPECTED[name]["now"])).summary
    assert asdict(summary) == EXPECTED[name]["timeline"]
