"""Public reports and changes of format, rebuilt as small logs. Each `case.json` has the right answer."""

import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import astuple

import headway

CASES = Path(__file__).with_name("cases")


def fits(run, fields):
    return all(getattr(run, name) in (value if isinstance(value, list) else [value]) for name, value in fields.items())


HOLDS = {
    "some": lambda runs, fields: any(fits(run, fields) for run in runs),
    "none": lambda runs, fields: not any(fits(run, fields) for run in runs),
    "never": lambda runs, state: all(change.state != state for run in runs for change in run.history),
    "runs": lambda runs, count: len(runs) == count,
    "tokens": lambda runs, total: sum(sum(astuple(run.tokens)) for run in runs) == total,
    "cost_usd": lambda runs, total: sum(run.cost_usd for run in runs) == pytest.approx(total),
}


@pytest.mark.parametrize("folder", sorted(CASES.iterdir()), ids=lambda folder: folder.name)
def test_a_report_comes_out_right(folder, tmp_path):
    case = json.loads((folder / "case.json").read_text())
    logs = shutil.copytree(folder, tmp_path / "logs", ignore=shutil.ignore_patterns("case.json"))
    report = headway.check(logs / case["path"], now=case["now"])
    assert (report.problems, report.skipped) == ([], {})
    assert [test for test, value in case["want"].items() if not HOLDS[test](report.runs, value)] == [], case["expect"]
