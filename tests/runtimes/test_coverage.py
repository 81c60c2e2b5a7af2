"""What runtimes declare that Headway sees of them, and the warning about a version that has outgrown its reader."""

import json
import re

import pytest

from headway.runtimes.coverage import FEATURES, Coverage, coverage_of, title_of
from headway.runtimes.registry import is_built_in, load_runtimes
from tests.cli.command import headway
from tests.runtimes.test_plugins import SIMPLE, install  # noqa: F401
from tests.story import EPOCH
from tests.test_docs import ROOT

DECLARING = f"""{SIMPLE}
    from headway.runtimes.coverage import YES, Coverage, Support

    Plugin.title = "Simple Agent"
    Plugin.coverage = Coverage(tested="1.9", cost=YES, killed=Support("partly", "not in a container"))
"""


def built_in_runtimes():
    return sorted((each for each in load_runtimes()[0] if is_built_in(each) and each.folders()), key=title_of)


def comparison():
    declared = {title_of(each): coverage for each in built_in_runtimes() if (coverage := coverage_of(each))}
    rows, notes = [["", *declared], ["---"] * (len(declared) + 1)], {}
    rows.append(["Newest version tested", *(coverage.tested for coverage in declared.values())])
    for field, words in FEATURES.items():
        rows.append([words[0].upper() + words[1:]])
        for support in (getattr(coverage, field) for coverage in declared.values()):
            mark = f" ({notes.setdefault(support.note, len(notes) + 1)})" if support.note else ""
            rows[-1].append({"hooks": "With hooks"}.get(support.level, support.level.capitalize()) + mark)
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows).replace(" --- ", "---")
    return table + "\n" + "".join(f"{number}. {note[0].upper()}{note[1:]}.\n" for note, number in notes.items())


def test_the_manual_compares_the_runtimes_as_they_declare():
    shown = re.search(r"^\|.*?(?=\n^#)", (ROOT / "docs/runtimes/README.md").read_text(), re.DOTALL | re.MULTILINE)[0]
    if shown.strip() != comparison().strip():
        pytest.fail(f"Put this table and its notes in docs/runtimes/README.md:\n\n{comparison()}", pytrace=False)


def test_every_built_in_runtime_declares_its_coverage():
    assert [*FEATURES] == [field for field in Coverage.__struct_fields__ if field != "tested"]
    assert [each.name for each in built_in_runtimes() if not coverage_of(each)] == []
    for coverage in map(coverage_of, built_in_runtimes()):
        assert re.match(r"\d+\.\d", coverage.tested)
        assert all(each.note for field in FEATURES if (each := getattr(coverage, field)).level == "partly")


def write_log(home, version, known, unknown, name="job"):
    records = [{"do": "start", "with": {"version": version}}, *[{"do": "heartbeat"}] * (known - 1)]
    records += [{"do": "skip", "with": {"record_type": "hologram"}}] * unknown
    (path := home / ".simple" / name / "events.log").parent.mkdir(parents=True)
    path.write_text("".join(json.dumps(record | {"timestamp": EPOCH}) + "\n" for record in records))


def details(subject="simple"):
    findings = json.loads(headway("doctor", "--json").stdout)["findings"]
    return [(each["status"], each["detail"]) for each in findings if each["subject"] in (subject, "problems")]


@pytest.mark.parametrize(
    ("version", "known", "unknown", "warns"),
    [
        ("1.10.0", 80, 10, True),
        ("v2.0.0-alpha.1", 3, 5, True),
        ("1.9.1", 10, 30, True),
        (None, 10, 30, True),
        ("1.10.0", 20, 4, False),
        ("1.10.0", 300, 20, False),
        ("1.9.0", 10, 30, False),
        ("1.8.99", 10, 30, False),
        (None, 80, 20, False),
    ],
)
def test_only_a_newer_version_with_many_unknown_records_is_a_warning(install, home, version, known, unknown, warns):  # noqa: F811
    install(DECLARING)
    write_log(home, version, known, unknown)
    warning = f"In 1 log, {unknown} of {known + unknown} records are of unknown types (hologram)"
    assert [warning in detail for status, detail in details() if status in ("blind", "broken")] == [True] * warns
    assert (warning in headway("check", "--json").stderr) == warns


def test_one_warning_covers_a_runtimes_logs_and_leaves_out_the_old_ones(install, home):  # noqa: F811
    install(DECLARING)
    for name, version in enumerate(["2.0", "2.1", "1.0"]):
        write_log(home, version, 10, 10, str(name))
    (line,) = headway("check").stderr.splitlines()
    assert "Simple Agent 2.1 is newer than 1.9, the newest that was tested. In 2 logs, 20 of 40 records" in line


def test_doctor_says_what_is_seen_and_what_is_not(install, home):  # noqa: F811
    install(DECLARING)
    write_log(home, "1.9", 5, 0)
    assert details()[1:3] == [
        ("ok", "Seen: loops, cost."),
        ("limit", "Partly seen: a killed process (not in a container)."),
    ]
    assert details()[3][1].startswith("Not seen: questions to you, permission prompts, subagents, receipts")


@pytest.mark.parametrize("members", ["", "    Plugin.coverage = Plugin.title = 0.8"])
def test_a_plug_in_that_declares_nothing_is_examined_as_before(install, home, members):  # noqa: F811
    install(SIMPLE + members)
    write_log(home, "99", 5, 50)
    assert details() == [("ok", f"1 recent log in {home / '.simple'}.")]


def test_absent_runtimes_share_one_line():
    (line,) = [line for line in headway("doctor").stdout.splitlines() if "absent" in line]
    assert all(title_of(runtime) in line for runtime in built_in_runtimes())
    assert "OpenClaw (~/.openclaw/agents)" in line
