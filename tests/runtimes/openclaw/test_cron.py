import pytest

from tests.runtimes.following import Follower, outline
from tests.runtimes.openclaw.gateway import START, ms, sql

MINUTE, HOUR, DAY = 60, 3600, 86400
HOURLY = {"kind": "every", "everyMs": HOUR * 1000}
# START is 14:00 in Madrid.
DAILY = {"kind": "cron", "expr": "0 15 * * *", "tz": "Europe/Madrid", "staggerMs": 0}


def test_a_firing_is_an_unattended_run_of_its_job(either):
    either.job(HOURLY).firing(START, "succeeded", either.fire().call(command="cp").result(exitCode=1).reply())
    (run,) = either.check().runs
    assert (run.job, run.unattended, run.findings, run.attention) == ("digest", True, ["ended_on_failure"], True)
    assert (run.terminal.name, run.terminal.resume) == ("digest", "openclaw cron runs --id job-1")


def test_ok_is_not_accepted_when_the_provider_refused(either):
    either.job(HOURLY).firing(START, "succeeded", either.fire().error().audit("succeeded"))
    assert outline(either.check()) == "failed!"


def test_ok_is_not_accepted_without_a_transcript(gateway):
    assert gateway.job(HOURLY).firing(START, "succeeded").check().runs == []


def test_a_failure_after_the_reply_stands_until_the_job_next_succeeds(either):
    assert outline(either.job(HOURLY).firing(START, "failed", either.fire().reply()).check()) == "failed!"
    either.firing(either.later(HOUR).at, "succeeded", either.fire().reply())
    assert outline(either.check()) == "failed no_check_declared"


@pytest.mark.parametrize(
    ("kind", "status", "detail", "expected"),
    [
        ("agentTurn", "failed", {}, "failed!"),
        ("agentTurn", "running", {}, "silent!"),
        ("agentTurn", "failed", {"status": "skipped"}, "no_run_in_slot!"),
        ("heartbeat", "failed", {"status": "skipped"}, ""),
        ("command", "succeeded", {}, "no_check_declared"),
    ],
)
def test_a_firing_with_no_transcript_is_a_run_of_its_own(gateway, kind, status, detail, expected):
    gateway.job(HOURLY, kind).firing(START, status, detail=detail)
    assert outline(gateway.check(400)) == expected


@pytest.mark.parametrize("schedule", [HOURLY, DAILY, {"kind": "at", "at": "2026-07-24T13:00:00Z"}])
def test_a_slot_is_missed_once_its_grace_has_passed(gateway, schedule):
    gateway.job(schedule, nextRunAtMs=ms(START + HOUR))
    assert gateway.check(HOUR + 9 * MINUTE).runs == []
    (run,) = gateway.check(HOUR + 11 * MINUTE).runs
    assert (run.state, run.job, run.unattended, run.attention) == ("missed", "digest", True, True)


def test_a_daily_job_that_never_launched_is_missed_though_openclaw_moved_on(folder, gateway):
    follower = Follower(folder)
    follower.look(gateway.job(DAILY, nextRunAtMs=ms(START + HOUR)).at)
    assert follower.unsettled
    gateway.job(DAILY, nextRunAtMs=ms(START + HOUR + DAY))
    assert outline(gateway.check(2 * HOUR)) == "no_run_in_slot!"
    gateway.job(DAILY, updated_at=START + HOUR + 1, nextRunAtMs=ms(START + HOUR + DAY))
    reports = [follower.look(START + seconds) for seconds in range(100, 2 * HOUR, 100)]
    assert outline(reports[-1]) == "no_run_in_slot!"


def test_a_later_success_takes_a_missed_slot_out_of_attention(folder, gateway):
    follower = Follower(folder)
    assert outline(follower.look(gateway.job(HOURLY).later(2 * HOUR).at)) == "no_run_in_slot!"
    gateway.firing(gateway.at, "succeeded", gateway.fire().reply())
    assert outline(follower.look(gateway.at)) == "no_run_in_slot no_check_declared"


@pytest.mark.parametrize(
    "job",
    [
        {"schedule": HOURLY, "enabled": False, "nextRunAtMs": ms(START + HOUR)},
        {"schedule": HOURLY, "consecutiveErrors": 5, "nextRunAtMs": ms(START + 3 * HOUR)},
        {"schedule": HOURLY, "runningAtMs": ms(START + 10), "nextRunAtMs": ms(START)},
        {"schedule": DAILY, "updated_at": START + 1.5 * HOUR, "nextRunAtMs": ms(START + HOUR + DAY)},
        {"schedule": DAILY, "lastRunAtMs": ms(START + HOUR), "nextRunAtMs": ms(START + HOUR + DAY)},
        {"schedule": DAILY, "nextRunAtMs": ms(START + 7 * HOUR)},
        {"schedule": DAILY | {"staggerMs": HOUR * 1000}, "nextRunAtMs": ms(START + 1.9 * HOUR)},
        {"schedule": DAILY | {"expr": "0 15 ? * +MON", "tz": "../Nowhere"}, "nextRunAtMs": ms(START + DAY)},
        {"schedule": {"kind": "at", "at": "2026-07-24T12:10:00Z"}, "lastRunAtMs": ms(START + 10 * MINUTE)},
        {"schedule": {"kind": "on-exit"}},
    ],
    ids=["off", "backoff", "running", "edited", "ran", "other zone", "staggered", "odd", "once", "no schedule"],
)
def test_a_slot_that_was_not_owed_is_not_missed(gateway, job):
    report = gateway.job(**job).check(2 * HOUR)
    assert (report.runs, report.problems) == ([], [])


@pytest.mark.parametrize("schedule", [{"kind": "every", "everyMs": 60_000}, DAILY])
def test_an_old_copy_has_one_missed_slot_a_job_and_none_to_attend_to_after_a_week(gateway, schedule):
    gateway.job(schedule)
    outlines = [outline(gateway.check(days * DAY)) for days in (0.5, 3.5, 400)]
    assert outlines == ["no_run_in_slot!", "no_run_in_slot!", "no_run_in_slot"]


def test_the_heartbeat_of_a_gateway_that_was_stopped_is_not_missed(gateway):
    gateway.job(HOURLY, "heartbeat", built_in="heartbeat:main", nextRunAtMs=ms(START + HOUR))
    assert outline(gateway.check(2 * HOUR)) == "no_run_in_slot!"
    sql(gateway.state, "UPDATE gateway_boot_lifecycle SET completed_at_ms = ?", ms(START + 5))
    assert gateway.check(2 * HOUR).runs == []


def test_one_named_session_brings_no_schedules(either):
    chat = either.job(HOURLY).session().prompt().reply()
    assert outline(either.check(2 * HOUR, chat.path)) == "no_check_declared"
    assert outline(either.check(2 * HOUR, either.state)) == "no_check_declared no_run_in_slot!"
