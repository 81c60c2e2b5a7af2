import json

import pytest

from tests.cli.command import EXAMPLES, flowing, headway
from tests.story import Story


def explain(name, *options):
    return headway("explain", name, EXAMPLES, "--now", "last", *options)


def test_it_shows_the_five_signals_the_history_and_what_the_evidence_was():
    result = explain("reporter")
    shown = flowing(result.stdout)
    assert shown.startswith("reporter: false success / check_failed")
    for part in ("reachability seen", "progress inferred", "waits none", "outcome checked", "cost none"):
        assert part in shown
    assert "uncertain / check_pending" in shown.partition("History")[2]
    assert "outcome checked report-exists failed e4" in shown.partition("Evidence")[2]
    assert result.exit_code == 1


def test_it_follows_a_wait_down_to_the_cycle():
    result = explain("publisher")
    assert "publisher → writer (stuck / stale_cycle)" in result.stdout
    assert "a cycle of 3 runs: researcher, reviewer and writer" in result.stdout
    assert result.exit_code == 0


def test_json_holds_the_run_and_its_operation():
    found = json.loads(explain("writer", "--json").stdout)
    assert (found["run"]["reason"], found["operation"]["diagnosis"]) == ("stale_cycle", "stale_cycle")


@pytest.mark.parametrize("name", ["7f3a9c", "7f3", "op/7f3a9c", "coder", "op"])
def test_a_run_is_found_by_its_id_its_beginning_its_agent_or_its_operation(name, tmp_path):
    path = Story().start("7f3a9c", agent="coder").write(tmp_path / "log.jsonl")
    assert json.loads(headway("explain", name, path, "--json").stdout)["run"]["run"] == "7f3a9c"


def test_an_ambiguous_name_lists_what_it_matches():
    result = explain("re")
    assert result.exit_code == 2
    assert "'re' matches 3 runs" in result.stderr
    assert "newsletter/reviewer" in result.stderr


def test_an_unknown_name_is_bad_input():
    result = explain("nobody")
    assert (result.exit_code, "no run is called 'nobody'" in result.stderr) == (2, True)


def test_it_names_a_missing_event_and_a_check_that_does_not_count(tmp_path):
    story = (
        Story().start("coder", checks=["tests"]).claims_done(depends_on=["gone"]).is_checked("tests", source="coder")
    )
    shown = headway("explain", "coder", story.write(tmp_path / "log.jsonl"), "--now", "last").stdout
    assert "event gone" in shown
    assert "tests: passed by coder (does not count" in shown
