import pytest


def test_the_checks_of_every_channel_are_promised(story):
    story.start("r", checks=["lint"]).start("r", checks=["tests"], source="orchestrator")
    story.at("1s").claims_done().at("2s").is_checked("lint")
    assert story.verdict("r") == "uncertain/check_pending"
    assert story.at("3s").is_checked("tests", "failed").verdict("r") == "false_success/check_failed"


@pytest.mark.parametrize(("tested", "verdict"), [(0, "uncertain/check_pending"), (1, "verified/checks_passed")])
def test_a_slow_check_counts_only_if_it_tested_the_latest_work(story, tested, verdict):
    story.start("r", checks=["tests"])
    edits = [story.after("1s").calls(f"edit {name}", f"wrote {name}").last_id for name in ("one", "two")]
    story.after("1s").claims_done().after("1m").is_checked("tests", depends_on=[edits[tested]])
    assert story.verdict("r") == verdict


def test_a_check_does_not_verify_a_claim_that_is_itself_in_doubt(story):
    start = story.start("r", checks=["tests"]).last_id
    claim = story.at("5s").claims_done().last_id
    story.at("6s").fails(id=claim).at("7s").is_checked("tests", depends_on=[start])
    assert story.verdict("r") == "uncertain/conflicting_evidence"


def test_only_the_source_that_found_a_failure_can_take_it_back(story):
    story.start("r", checks=["tests"]).at("1s").claims_done().at("2s").is_checked("tests", "failed", source="linux")
    assert story.at("3s").is_checked("tests", source="mac").verdict("r") == "false_success/check_failed"
    assert story.at("4s").is_checked("tests", source="linux").verdict("r") == "verified/checks_passed"
