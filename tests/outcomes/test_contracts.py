from unittest.mock import Mock

import pytest

from headway.incidents.repository import find_incidents
from headway.outcomes.claims import CannotVerifyError
from headway.storage.database import StoreUnavailable
from tests import sqlite
from tests.outcomes.harness import Contracted
from tests.outcomes.world import commit, moment_between_writes, repository, web_server

TASK = '[[task]]\nname = "report"\nmatch = { agent = "writer" }\nfolder = "work"\n'
REPORT = TASK + 'checks = [{ name = "report", type = "file", path = "report.md", contains = "Total" }]\n'
# It passes once the test lets it.
HELD = TASK + """checks = [{ type = "command", shell = "until [ -e go ]; do sleep 0.02; done" }]\n"""


@pytest.fixture
def contracted(tmp_path):
    database, made = sqlite.opened(tmp_path / "headway.db"), []

    def contracted(toml, **options):
        made.append(Contracted(database, tmp_path, toml, **options))
        return made[-1]

    yield contracted
    for each in made:
        each.contracts.stop()
    database.close()


def claims(server, run="r", at="5s", **labels):
    server.story.at(at).start(run, agent="writer", **labels).claims_done()
    return server.tell()


def verify(server, run="r", only=None):
    server.contracts.claims.check_again(("op", run), only, server.stepped.now)
    return server.finish_checks().verdicts()[run]


def test_reported_writes_and_commits_that_never_happened_are_a_false_success(contracted, tmp_path):
    repository(tmp_path / "work")
    both = 'checks = [{ type = "file", path = "report.md" }, { type = "git" }]'
    server = contracted(TASK + both, now=moment_between_writes())
    record = claims(server, at="0s").finish_checks().record("r")
    assert (record.state, record.attention) == ("false_success", True)
    assert {check.check: check.result for check in record.checks} == {"file": "failed", "git": "failed"}

    commit(server.folder, "report.md")
    assert verify(server) == "verified/checks_passed"


def test_ok_from_a_cron_run_whose_calls_were_refused_is_not_accepted(contracted):
    server = contracted(REPORT)
    server.story.start("r", agent="writer").calls("ask the model", "402 out of credit", ok=False)
    server.story.claims_done(reason="ok")
    assert server.tell().finish_checks().verdicts() == {"r": "false_success/check_failed"}


def test_completed_while_background_work_runs_is_neither_checked_nor_accused_yet(contracted):
    server = contracted(REPORT)
    server.story.start("r", agent="writer").waits_on("build", "external", due_in_s=7200).claims_done()
    assert server.tell().wait_until("1h").verdicts() == {"r": "waiting/on_external"}
    assert not server.rounds
    (server.folder / "report.md").write_text("Total")
    server.story.at("1h").stops_waiting("build")
    assert server.tell().finish_checks().verdicts() == {"r": "verified/checks_passed"}


def test_queue_that_stands_still_is_stuck_though_heartbeats_pass(contracted):
    with web_server() as web:
        web.pages["/depth"] = (200, "40")
        probe = f'{{ name = "queue", type = "http", url = "{web.url}/depth", better = "lower", every = "50s" }}'
        server = contracted(f'{TASK}window = "10m"\nprogress = [{probe}]')
        server.story.start("r", agent="writer", heartbeat_s=60)
        server.tell().take_result()
        verdicts = []
        for minute in range(1, 31):
            web.pages["/depth"] = (200, str(max(40 - minute, 25)))
            server.story.at(minute * 60).beats().calls(f"look {minute}", f"{'other ' * minute}words")
            verdicts.append(server.tell().take_result().verdicts()["r"])
    assert verdicts == ["working/progress"] * 24 + ["stuck/no_progress"] * 6


def test_identical_polls_are_stuck_with_the_spend_since_progress(contracted):
    server = contracted(TASK + "spend_without_progress_usd = 1")
    server.story.start("r", agent="writer").spends(5).calls("poll", "no news")
    for _ in range(30):
        server.story.after("1s").spends(0.1).calls("poll", "no news")
    record = server.tell().record("r")
    assert (record.reason, record.findings) == ("loop", ["spend_without_progress"])
    assert (record.cost_usd, record.cost_since_progress_usd) == (8, 3)
    assert "$3.00 spent since its last progress" in record.why


def test_limit_in_tokens_serves_a_model_with_no_price(contracted):
    server = contracted(TASK + "spend_without_progress_tokens = 1000")
    server.story.start("r", agent="writer").spends(model="home-made", input_tokens=1000)
    assert server.tell().record("r").findings == []
    server.story.spends(model="home-made", output_tokens=1)
    record = server.tell().record("r")
    assert (record.state, record.cost_usd, record.findings) == ("working", None, ["spend_without_progress"])


def test_runs_own_promises_add_to_its_contract_and_never_replace_it(contracted):
    server = contracted(REPORT + 'window = "1m"')
    record = claims(server, checks=["mine"], window_s=9999, versions={"contract": "v2"}).finish_checks().record("r")
    assert (record.state, record.window_s, set(record.versions.checks)) == ("false_success", 60, {"mine", "report"})


def test_run_that_passes_its_own_checks_before_it_is_first_judged_still_owes_its_tasks(contracted):
    server = contracted(REPORT)
    server.story.start("r", agent="writer", checks=["mine"]).at("1s").claims_done().at("2s").is_checked("mine")
    assert server.tell().finish_checks().verdicts() == {"r": "false_success/check_failed"}


def test_run_that_no_task_matches_is_left_alone(contracted):
    server = contracted(REPORT)
    server.story.start("r", agent="reader").claims_done()
    assert server.tell().verdicts() == {"r": "unverified/no_check_declared"}


def test_check_does_not_count_if_work_followed_while_it_ran(contracted):
    server = claims(contracted(HELD))
    (server.folder / "go").touch()
    result = server.stepped.results.get(timeout=30)
    server.story.after("1s").calls("rm -r out", "")
    server.tell()
    result(server.stepped.now)
    record = server.wait_until("10s").record("r")
    assert (record.state, [check.result for check in record.checks]) == ("working", [None])
    server.story.at("10s").claims_done()
    assert server.tell().finish_checks().verdicts() == {"r": "verified/checks_passed"}


def test_second_channels_copy_of_the_claim_does_not_start_the_checks_again(contracted):
    server = claims(contracted(HELD))
    [under_way] = server.rounds.values()
    server.story.at("5s").claims_done(source="another channel")
    assert list(server.tell().rounds.values()) == [under_way]
    (server.folder / "go").touch()
    assert server.finish_checks().verdicts() == {"r": "verified/checks_passed"}


def test_later_runs_result_does_not_verify_an_earlier_run(contracted):
    server = claims(contracted(HELD), "last-night")
    server.story.at("10s").start("tonight", agent="writer").calls("write", "done")
    server.tell()
    (server.folder / "go").touch()
    record = server.finish_checks().record("last-night")
    assert record.reason == "check_pending"
    assert "a later run of its task has begun" in record.why
    with pytest.raises(CannotVerifyError, match="a later run"):
        verify(server, "last-night")


def test_old_history_is_not_checked(contracted):
    server = contracted(REPORT).wait_until("1h")
    (server.folder / "report.md").write_text("Total")
    assert claims(server).verdicts() == {"r": "unverified/no_check_declared"}
    server.story.at("1h").event("closed", reason="next_prompt")
    assert server.tell().verdicts() == {"r": "unverified/no_check_declared"}


def test_limits_bind_however_late_the_evidence_comes(contracted):
    server = contracted(REPORT + 'window = "2h"').wait_until("15m")
    server.story.start("r", agent="writer").calls("ls", "a b")
    record = server.tell().record("r")
    assert (record.state, record.window_s, record.task, record.checks) == ("working", 7200, "report", [])
    assert {change.state for change in record.history} == {"working"}
    assert server.stepped.query(find_incidents) == []


@pytest.mark.parametrize("restarts", [False, True])
def test_run_that_was_first_seen_late_is_checked_once_it_comes_back_to_life(contracted, restarts):
    server = contracted(REPORT + 'window = "2h"').wait_until("15m")
    server.story.start("r", agent="writer")
    server.tell()
    if restarts:
        server.restart(at="16m")
    server.story.at("20m").claims_done()
    assert server.tell().finish_checks().verdicts() == {"r": "false_success/check_failed"}


def test_hook_s_start_waits_a_moment_for_its_folder_and_is_then_bound_without(contracted):
    by_folder = '[[task]]\nname = "here"\nfolder = "work"\n'
    server = contracted(by_folder + '[[task]]\nname = "anywhere"\nmatch = { agent = "*" }')
    server.story.start("placed", source="acme/hook").start("lost", source="acme/hook")
    assert [run.task for run in server.tell().stepped.runs()] == [None, None]
    server.folders["op", "placed"] = str(server.folder)
    server.story.at("1s").start("placed", source="acme/log")
    assert {run.run: run.task for run in server.tell().wait_until("7s").stepped.runs()} == {
        "placed": "here",
        "lost": "anywhere",
    }


@pytest.mark.parametrize(("back_at", "verdict"), [("1m", "verified/checks_passed"), ("1h", "uncertain/check_pending")])
def test_checks_that_a_restart_cut_off_are_run_again_while_the_claim_is_fresh(contracted, back_at, verdict):
    server = claims(contracted(HELD))
    server.restart(at=back_at)
    (server.folder / "go").touch()
    assert server.finish_checks().verdicts() == {"r": verdict}


def test_finished_checks_are_not_run_again_after_a_restart(contracted):
    server = claims(contracted(TASK + 'checks = [{ type = "command", argv = ["absent"] }]')).finish_checks()
    server.restart(at="1m")
    assert not server.rounds
    assert "(command: its program was not found)" in server.record("r").why


def test_run_keeps_the_contract_that_it_started_with(contracted):
    server = contracted(REPORT)
    (server.folder / "report.md").write_text("Total")
    server.story.start("before", agent="writer")
    server.tell().edit(REPORT.replace("Total", "Sum"))
    server.story.at("5s").start("after", agent="writer").at("6s").claims_done("before").claims_done("after")
    verdicts = server.wait_until("2s").tell().finish_checks().verdicts()
    assert verdicts == {"before": "verified/checks_passed", "after": "false_success/check_failed"}
    assert server.record("before").versions.checks != server.record("after").versions.checks


def test_check_that_was_edited_during_downtime_is_not_taken_for_the_promised_one(contracted):
    server = contracted(REPORT)
    (server.folder / "report.md").write_text("Sum")
    server.story.start("r", agent="writer")
    server.tell().edit(REPORT.replace("Total", "Sum"))
    server.restart(at="10s")
    server.story.at("10s").claims_done()
    assert server.tell().finish_checks().verdicts() == {"r": "uncertain/check_pending"}


def test_bad_edit_leaves_the_last_good_configuration_and_is_reported_until_mended(contracted):
    server = contracted(REPORT)
    server.edit(REPORT.replace("contains", "contans"))
    assert claims(server).finish_checks().verdicts() == {"r": "false_success/check_failed"}
    [problem] = server.stepped.problems
    assert "headway.toml:5: task 'report', checks[1].contans" in problem
    assert str(server.path.parent) not in problem
    server.edit(REPORT)
    assert not server.wait_until("10s").stepped.problems


def test_each_worktree_is_checked_in_its_own_folder(contracted):
    server = contracted(REPORT.replace('"work"', '"work/*"'))
    for name in ("good", "bad"):
        (server.folder / name).mkdir()
        server.folders["op", name] = str(server.folder / name)
    server.folders["op", "outside"] = str(server.folder.parent)
    (server.folder / "good/report.md").write_text("Total")
    for name in ("good", "bad", "outside"):
        claims(server, name)
    states = {run: verdict.partition("/")[0] for run, verdict in server.finish_checks().verdicts().items()}
    assert states == {"good": "verified", "bad": "false_success", "outside": "unverified"}


def test_main_checkout_does_not_vouch_for_a_run_in_a_worktree(contracted):
    server = contracted(TASK + 'checks = [{ type = "command", argv = ["true"] }]')
    repository(server.folder)
    record = claims(server, project="work", worktree="feature").finish_checks().record("r")
    assert (record.reason, "another worktree" in record.why) == ("check_pending", True)


def test_folder_that_is_learned_after_the_claim_is_checked_then(contracted):
    server = contracted(REPORT.replace('folder = "work"\n', ""))
    (server.folder / "report.md").write_text("Total")
    assert claims(server).finish_checks().verdicts() == {"r": "uncertain/check_pending"}
    server.folders["op", "r"] = str(server.folder)
    server.story.start("r", source="transcript")
    assert server.tell().finish_checks().verdicts() == {"r": "verified/checks_passed"}


@pytest.mark.parametrize("is_bound_first", [False, True])
def test_runtime_inside_a_wrapper_is_checked_in_its_folder_when_the_wrapper_claims(contracted, is_bound_first):
    server = contracted(REPORT.replace('folder = "work"\n', "").replace('agent = "writer"', 'runtime = "claude-code"'))
    server.folders["session", "prompt"] = str(server.folder)
    server.story.start("w", source="headway/run").at("1s").start("prompt", operation="session", runtime="claude-code")
    if is_bound_first:
        server.tell()
    server.story.at("2s").event("joined", "w", source="headway/run", alias="prompt", alias_operation="session")
    server.story.at("3s").claims_done("prompt", operation="session")
    assert server.tell().verdicts() == {"w": "working/starting"}
    (server.folder / "report.md").write_text("Total")
    server.story.at("4s").claims_done("w", source="headway/run")
    assert server.tell().finish_checks().verdicts() == {"w": "verified/checks_passed"}


def test_nothing_in_an_event_reaches_a_command(contracted):
    check = '{ type = "command", shell = "echo \\"$0 $@\\" > seen; env >> seen" }'
    server = contracted(TASK.replace('"writer"', '"*"') + f"checks = [{check}]")
    server.story.start("MARKER; touch x", agent="$(MARKER)", job="MARKER", project="MARKER").claims_done(
        reason="MARKER"
    )
    assert list(server.tell().finish_checks().verdicts().values()) == ["verified/checks_passed"]
    assert "MARKER" not in (server.folder / "seen").read_text()


def test_probe_that_cannot_see_is_reported_and_stops_with_its_run(contracted):
    server = contracted(TASK + 'progress = [{ type = "git_commits" }]')
    server.story.start("r", agent="writer")
    assert "not in a git repository" in server.tell().take_result().stepped.problems[0]
    server.story.claims_done()
    assert not server.tell().contracts.probes.watches


def test_person_judges_only_what_is_theirs_to_judge(contracted):
    server = contracted(REPORT.replace("}]", '}, { name = "tone", type = "judgment", rubric = "style/2" }]'))
    (server.folder / "report.md").write_text("Total")
    assert claims(server).finish_checks().verdicts() == {"r": "uncertain/check_pending"}
    with pytest.raises(CannotVerifyError, match="only for a `judgment`"):
        server.contracts.claims.record_judgment(("op", "r"), "report", "passed", None, server.stepped.now)
    server.contracts.claims.record_judgment(("op", "r"), None, "passed", 0.1, server.stepped.now)
    record = server.wait_until("10s").record("r")
    assert (record.state, record.checks[-1].rubric, record.checks[-1].uncertainty) == ("verified", "style/2", 0.1)


def test_verify_refuses_a_run_at_work_and_one_from_last_week(contracted):
    server = contracted(REPORT)
    server.story.start("r", agent="writer")
    with pytest.raises(CannotVerifyError, match="it is working"):
        verify(server.tell())
    server.story.claims_done()
    with pytest.raises(CannotVerifyError, match="did you mean 'report'"):
        verify(server.tell().finish_checks(), only="reprot")
    with pytest.raises(CannotVerifyError, match="over a day ago"):
        verify(server.wait_until("7d"))


BUILDS = TASK + """checks = [{ type = "file", path = "out.md" }, { type = "command", shell = "date > out.md; %s" }]"""


def test_a_file_that_a_check_wrote_never_verifies_the_agent(contracted):
    server = contracted(BUILDS % "true")
    assert claims(server).finish_checks().verdicts() == {"r": "false_success/check_failed"}
    assert verify(server) == "uncertain/check_pending"
    server.story.after("1s").claims_done()
    assert server.tell().finish_checks().verdicts() == {"r": "uncertain/check_pending"}


def test_a_file_that_a_check_wrote_is_remembered_across_a_restart(contracted):
    server = contracted(BUILDS % "true")
    claims(server).wait_until("90s").finish_checks().restart("2m")
    assert verify(server) == "uncertain/check_pending"


def test_the_agents_own_file_still_counts_after_a_check_has_rewritten_it(contracted):
    server = contracted(BUILDS % "test -e mended")
    (server.folder / "out.md").write_text("the agent's")
    assert claims(server).finish_checks().verdicts() == {"r": "false_success/check_failed"}
    (server.folder / "mended").touch()
    assert verify(server) == "verified/checks_passed"


@pytest.mark.parametrize("wait_is_evaluated", [True, False])
def test_checks_that_a_wait_cancelled_run_again_once_it_ends(contracted, wait_is_evaluated):
    server = claims(contracted(HELD))
    (server.folder / "go").touch()
    result = server.stepped.results.get(timeout=30)
    server.story.after("1s").waits_on("build", "external", due_in_s=7200)
    server.tell(evaluate=wait_is_evaluated)
    result(server.stepped.now)
    assert not server.rounds
    server.story.stops_waiting("build")
    assert server.tell().finish_checks().verdicts() == {"r": "verified/checks_passed"}


def test_checks_start_although_the_database_failed_just_after_the_verdict(contracted):
    server = contracted(REPORT)
    subscribers = server.stepped.evaluator.subscribers
    working, subscribers.after_commit = subscribers.after_commit, {"checks": Mock(side_effect=StoreUnavailable)}
    with pytest.raises(StoreUnavailable):
        claims(server)
    subscribers.after_commit = working
    assert server.wait_until("10s").finish_checks().verdicts() == {"r": "false_success/check_failed"}


def test_run_that_another_replica_stores_while_a_contract_is_being_stored_is_bound_too(contracted):
    server = contracted(REPORT)

    def store_another_run(appended):
        if [(event.kind, event.run) for event in appended.events] == [("contract_bound", "r")]:
            server.story.start("next", agent="writer").claims_done()
            server.tell(evaluate=False)

    server.stepped.pipeline.ingestor.listeners.append(store_another_run)
    server.story.start("r", agent="writer")
    assert server.tell().finish_checks().verdicts()["next"] == "false_success/check_failed"
