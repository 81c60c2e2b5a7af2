import time

import pytest

from headway.config import checks as defined
from headway.outcomes.context import CheckContext
from headway.outcomes.probes import ProbeReader
from tests.outcomes.world import commit, git, junit_report, repository, web_server


@pytest.fixture
def watch(tmp_path):
    def watch(probe):
        reader = ProbeReader(probe, CheckContext(folder=tmp_path, began_at=time.time() - 60), 300, b"key")
        assert reader.read() is None
        return reader

    return watch


def test_commits_count_only_if_they_change_something(watch, tmp_path):
    repository(tmp_path)
    reader = watch(defined.CommitsProbe())
    git(tmp_path, "commit", "--allow-empty", "-m", "Still working")
    assert reader.read() is None
    commit(tmp_path)
    assert reader.read().artifact
    assert reader.read() is None


def test_working_tree_is_measured_by_content(watch, tmp_path):
    repository(tmp_path)
    commit(tmp_path, ".gitignore", "*.log")
    reader = watch(defined.TreeProbe())
    (tmp_path / "work.txt").touch()
    (tmp_path / "agent.log").write_text("busy")
    assert reader.read() is None
    seen = []
    for text in ("one", "two", "one"):
        (tmp_path / "new.txt").write_text(text)
        seen.append(reader.read().artifact)
    assert seen[0] == seen[2] != seen[1]
    (tmp_path / "new.txt").unlink()
    assert reader.read() is None


def test_file_hash_is_keyed_in_evidence(watch, tmp_path):
    reader = watch(defined.FileProbe(path="draft.md"))
    (tmp_path / "draft.md").write_text("yes")
    reading = reader.read()
    event = reader.to_event(reading, ("o", "r"), at=1)
    assert event.metric == "file"
    assert event.artifact_hash not in reading.artifact


def test_fewer_failing_tests(watch, tmp_path):
    (tmp_path / "t.xml").write_text(junit_report(passed=1, failures=5))
    reader, values = watch(defined.JunitProbe(path="t.xml")), []
    for report in ({"failures": 6}, {"errors": 1}, {"passed": 3, "failures": 3}, {"passed": 2, "failures": 4}):
        (tmp_path / "t.xml").write_text(junit_report(**report))
        values.append((reading := reader.read()) and reading.value)
    assert values == [None, None, 3, 4]


def test_number_from_a_command(watch, tmp_path):
    (tmp_path / "todo").write_text("TODO\nTODO\n")
    reader = watch(defined.CommandProbe(argv=("grep", "-c", "TODO", "todo"), better="lower"))
    (tmp_path / "todo").write_text("done\n")
    assert reader.read().value == 0
    (tmp_path / "todo").unlink()
    assert (reader.read(), reader.problem) == (None, "the command exited with 2")


@pytest.mark.parametrize("printed", ["nan", "inf", "soon", ""])
def test_what_is_no_number_is_no_reading(watch, printed):
    assert watch(defined.CommandProbe(argv=("echo", printed))).problem == "the command's last line is not a number"


def test_first_answer_after_an_outage_is_no_progress(watch):
    with web_server() as web:
        reader = watch(defined.HttpProbe(url=f"{web.url}/q", json="queue.depth", better="lower"))
        web.pages["/q"] = (200, '{"queue": {"depth": 40}}')
        assert reader.read() is None
        web.pages["/q"] = (200, '{"queue": {"depth": 39}}')
        assert reader.read().value == 39


def test_milestones_count_in_order_and_stay_reached(watch, tmp_path):
    with web_server() as web:
        steps = (defined.FileCheck(path="draft"), *(defined.HttpCheck(url=f"{web.url}/{p}") for p in ("api", "page")))
        reader = watch(defined.MilestonesProbe(steps=steps))
        web.pages["/page"] = (200, "")
        assert reader.read() is None
        (tmp_path / "draft").write_text("text")
        assert reader.read().value == 1
        (tmp_path / "draft").unlink()
        web.pages["/api"] = (200, "")
        assert reader.read().value == 3
