"""How contracts, checks and wrappers are judged."""

import pytest

WRAPPER = "headway/run"


def test_check_of_a_claim_that_work_has_undone_does_not_count(story):
    first = story.start("r", checks=["tests"]).at("10s").claims_done().last_id
    second = story.at("20s").calls("edit", "ok").at("30s").claims_done().last_id
    story.at("40s").is_checked("tests", depends_on=[first])
    assert story.verdict("r") == "uncertain/check_pending"
    story.at("50s").is_checked("tests", "failed", depends_on=[second]).is_checked("tests", depends_on=[first])
    assert story.verdict("r") == "false_success/check_failed"


def test_check_of_another_channels_copy_of_the_claim_counts(story):
    copy = story.start("r", checks=["tests"]).at("10s").claims_done().at("11s").claims_done(source="hook").last_id
    story.at("12s").is_checked("tests", depends_on=[copy])
    assert story.verdict("r") == "verified/checks_passed"


def test_wrapped_run_goes_on_after_a_runtime_in_it_has_finished(story):
    story.start("r", source=WRAPPER, checks=["tests"]).at("1s").start("r").opens_call()
    inner = story.at("10s").claims_done().last_id
    story.event("closed").at("11s").is_checked("tests", depends_on=[inner])
    assert story.verdict("r") == "working/starting"
    story.at("20s").claims_done(source=WRAPPER)
    assert story.verdict("r") == "uncertain/check_pending"


def test_exit_code_0_does_not_undo_a_failure_inside_the_wrapper(story):
    story.start("r", source=WRAPPER, checks=["tests"]).at("10s").fails(reason="rate_limit")
    assert story.verdict("r") == "working/starting"
    story.at("20s").claims_done(source=WRAPPER).at("21s").is_checked("tests")
    assert story.verdict("r") == "failed/failed"


def test_second_try_inside_the_wrapper_does(story):
    story.start("r", source=WRAPPER, checks=["tests"]).at("10s").fails().at("20s").claims_done()
    story.at("30s").claims_done(source=WRAPPER).at("31s").is_checked("tests")
    assert story.verdict("r") == "verified/checks_passed"


def test_telemetry_that_comes_after_the_wrappers_checks_does_not_void_them(story):
    story.start("r", source=WRAPPER, checks=["tests"]).at("10s").claims_done(source=WRAPPER)
    story.event("closed", source=WRAPPER).at("11s").is_checked("tests", "failed").at("15s").calls("ls", "a")
    assert story.verdict("r") == "false_success/check_failed"


@pytest.mark.parametrize("order", [1, -1])
def test_contract_of_limits_alone_is_completed_only_by_one_that_names_it(story, order):
    def contract(hash, checks, **more):
        return {"versions": {"contract": hash, "contract_folder": "f", **more}, "checks": checks}

    story.start("r")
    for fields in [contract("limits", []), contract("whole", ["tests"], contract_completes="limits")][::order]:
        story.after("1s").event("contract_bound", source="headway/contract", **fields)
    story.after("1s").event("contract_bound", source="headway/contract", **contract("another", ["lint"]))
    assert [check.check for check in story.report().runs[0].checks] == ["tests"]
