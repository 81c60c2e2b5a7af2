import json

from tests.cli.command import EXAMPLES, flowing, headway
from tests.story import Story, time_at

SKEWED = EXAMPLES / "skewed-clocks.jsonl"


def test_order_follows_causes_whatever_the_clocks_say():
    found = json.loads(headway("timeline", SKEWED, "--json").stdout)
    order = [["start"], ["ask-es", "ask-de"], ["got-de", "got-es"], ["done"], ["check"]]
    assert [operation["order"] for operation in found["operations"]] == [order]
    assert (found["summary"]["source_inversions"], found["summary"]["collector_inversions"]) == (3, 1)


def test_concurrent_events_stand_side_by_side_and_inversions_are_named():
    result = headway("timeline", SKEWED)
    lines = result.stdout.splitlines()
    assert any(line.count("tool finished") == 2 for line in lines)
    assert "  delivery: done arrived 7s before its cause got-es" in lines
    assert [line for line in lines if line != line.rstrip()] == []
    assert result.exit_code == 0


def test_a_lost_event_makes_the_order_uncertain(tmp_path):
    path = Story().start("coder").claims_done(id="done", depends_on=["gone"]).write(tmp_path / "log.jsonl")
    result = headway("timeline", path)
    assert "op: uncertain" in result.stdout
    assert "! missing predecessor at done, in run coder" in result.stdout
    assert result.exit_code == 1


def test_a_blocker_is_shown_by_its_agents_name(tmp_path):
    path = Story().start("r1").waits_on("r2").start("r2", agent="tester").write(tmp_path / "log.jsonl")
    assert "waits on tester" in flowing(headway("timeline", path).stdout)


def test_operations_that_were_joined_are_one_as_they_are_in_check(tmp_path):
    story = Story().start("coder").event("heartbeat", operation="trace").event("joined", alias_operation="trace")
    found = json.loads(headway("timeline", story.write(tmp_path / "log.jsonl"), "--json").stdout)
    assert [(each["operation"], len(each["events"])) for each in found["operations"]] == [("op", 2)]


def test_a_long_or_wide_timeline_is_folded_unless_all_is_asked_for(tmp_path):
    story = Story().start("coder")
    for _ in range(210):
        story.event("heartbeat", depends_on=[story.last_id])
    last = story.last_id
    for _ in range(30):
        story.event("heartbeat", depends_on=[last])
    path = story.write(tmp_path / "log.jsonl")
    folded = headway("timeline", path).stdout
    assert "The first 12 steps are left out" in folded
    assert "and 20 more" in folded
    assert headway("timeline", path, "--all").stdout.count("heartbeat") == 240


def test_with_nothing_to_show_it_says_where_it_looked():
    assert headway("timeline").stdout.startswith("No recent runs in")


def test_an_inversion_names_its_events_and_their_steps_where_ids_are_too_long_to_show(tmp_path):
    story = Story().start("r1", agent="lead", id="a" * 36, event_at=time_at("5m"))
    story.start("r2", agent="api", id="b" * 36, event_at=time_at("3m"), depends_on=["a" * 36])
    shown = flowing(headway("timeline", story.write(tmp_path / "log.jsonl")).stdout)
    assert "clock: step 2 is stamped 2m before its cause step 1 step 2, api: started step 1, lead: started" in shown
