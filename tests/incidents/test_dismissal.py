"""A dismissal covers what the person saw and nothing else, and can be undone."""

import pytest

from headway.cluster import hosts
from headway.incidents.dismissal import HasChanged, dismiss, dismiss_whole, undo
from headway.storage import key_value
from tests.incidents.test_continuity import cycle, request
from tests.story import Story

# For the tests that add no query to those that the others try on both databases.
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def revision(server):
    return server.query(key_value.read_counter, "revision")


def dismissed(server, *names, **options):
    keys = [run.key for name in names for run in server.runs(run=name)]
    return sorted(run for _, run in dismiss(server.pipeline, keys, "ana", server.now, **options).runs)


def statuses(server):
    return [(each.id, each.status) for each in server.incidents]


@sqlite_only
def test_a_jobs_failures_are_dismissed_without_its_stuck_run_which_then_describes_the_incident(alerting):
    looping = Story("live").start("live", job="sync").repeats(8)
    alerting.hear(looping, request(1, 50, job="sync"), request(2, 60, job="sync"))
    assert dismissed(alerting, "request-2", with_groups=True) == ["request-1", "request-2"]
    (incident,) = alerting.incidents
    assert (alerting.needing_attention(), incident.status, incident.run, incident.state) == (
        ["live"],
        "open",
        "live",
        "stuck",
    )


def test_what_came_after_the_page_was_drawn_is_not_dismissed(alerting):
    asking = Story().start("asker").asks()
    alerting.hear(asking, request(1, 0), request(2, 10))
    seen = revision(alerting)
    alerting.hear(request(3, 20))
    assert dismissed(alerting, "request-2", seen=seen, with_groups=True) == ["request-1", "request-2"]
    # The next question has not been judged yet, and has the same reason as the last.
    alerting.store(alerting.unheard(asking.at(20).stops_waiting("you").asks(wait="next")))
    with pytest.raises(HasChanged, match="asker has just changed, so nothing was dismissed"):
        dismissed(alerting, "asker", seen=seen)
    assert alerting.needing_attention() == ["asker", "request-3"]


@sqlite_only
def test_an_incident_that_gained_a_run_after_it_was_seen_stays_open(alerting):
    alerting.hear(request(1, 0, job="sync"))
    seen = revision(alerting)
    alerting.hear(request(2, 10, job="sync"))
    dismiss_whole(alerting.pipeline, alerting.features.incidents, 1, "ana", alerting.now, seen)
    assert (alerting.needing_attention(), statuses(alerting)) == (["request-2"], [(1, "open")])


@sqlite_only
def test_dismissing_the_last_run_of_an_incident_does_not_call_it_resolved(alerting):
    one, two = (Story(name).start(name, job="sync").event("contact_failed") for name in ("one", "two"))
    assert alerting.hear(one, two) == ["sync is unreachable (2 runs)"]
    alerting.hear(one.at("1m").beats())
    dismissed(alerting, "two")
    assert (alerting.titles("2m"), statuses(alerting)) == ([], [(1, "dismissed")])


@pytest.mark.parametrize("trouble", [Story.fails, Story.asks])
@sqlite_only
def test_undo_reopens_the_same_incident_with_no_second_alert_and_outlives_a_restart(alerting, trouble):
    assert len(alerting.hear(trouble(Story().start("a")))) == 1
    alerting.acknowledge()
    alerting.wait_until("1m")
    assert (dismissed(alerting, "a"), dismissed(alerting, "a")) == (["a"], [])
    (run,) = alerting.runs()
    assert (run.dismissal.by, alerting.incidents[0].dismissal) == ("ana", run.dismissal)
    assert undo(alerting.pipeline, "ana", alerting.now, id=run.dismissal.id).runs == [run.key]
    alerting.restart("2m")
    alerting.evaluator.invalidate(["op"])
    assert (alerting.titles("5m"), statuses(alerting), alerting.needing_attention()) == ([], [(1, "open")], ["a"])
    assert (alerting.runs()[0].dismissal, bool(alerting.incidents[0].acknowledged_at)) == (None, True)


def test_undo_takes_back_one_dismissal_at_a_time_and_counts_no_run_twice(alerting):
    alerting.hear(*(request(number, 0) for number in range(22)), Story().start("other").fails())
    dismissed(alerting, "request-0", with_groups=True)
    dismissed(alerting, "other")
    assert [len(undo(alerting.pipeline, "ana", alerting.now).runs) for _ in range(3)] == [1, 22, 0]
    assert sorted(each.occurrences for each in alerting.incidents) == [1, 22]


@sqlite_only
def test_a_deadlock_gets_its_proposal_back_with_an_undo(alerting):
    alerting.hear(cycle())
    alerting.wait_until("6m")
    assert dismissed(alerting, "a", with_groups=True) == ["a", "b"]
    undo(alerting.pipeline, "ana", alerting.now)
    assert [(each.incident, each.state) for each in alerting.recoveries] == [(1, "superseded"), (1, "proposed")]


@pytest.mark.parametrize("is_replayed", [False, True])
@sqlite_only
def test_dismissing_a_silent_host_does_not_cover_what_its_runs_report_late(alerting, is_replayed):
    failing, idle = (Story(name).start(name, heartbeat_s=10, host="box") for name in ("failing", "idle"))
    alerting.hear(failing, idle)
    hosts.record_report(alerting.pipeline, "box", "box", {}, alerting.now)
    alerting.wait_until("61s")
    hosts.detect_outages(alerting.pipeline, 1e6, alerting.now)
    assert alerting.titles("62s") == ["the host box is unreachable (3 runs)"]
    alerting.dismiss()
    alerting.wait_until("10m")
    alerting.store(alerting.unheard(failing.at("20s").fails()) + alerting.unheard(idle.at("5s").beats()))
    if is_replayed:
        alerting.evaluator.invalidate(["failing", "idle"])
    assert alerting.titles("10m") + alerting.titles("10m 5s") == ["failing at box failed"]
    assert alerting.needing_attention() == ["failing"]


def test_a_services_failed_runs_leave_attention_with_their_incident(alerting):
    alerting.hear(request(1, 0), retried := request(0, 1), request(2, 10))
    alerting.hear(retried.at(15).event("resumed").event("contact_failed"))
    assert alerting.hear(request(3, 20, "succeeds")) == ["Resolved: billing failed (3 runs)"]
    assert alerting.needing_attention() == ["request-0"]
    alerting.evaluator.invalidate(["op-1", "op-2"])
    alerting.hear(request(4, 30))
    assert (alerting.needing_attention(), alerting.verdicts()["request-1"]) == (
        ["request-0", "request-4"],
        "failed/failed",
    )
