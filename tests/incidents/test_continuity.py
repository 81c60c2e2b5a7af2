"""One trouble is one incident: across downtime, batches, flapping and repeated failures."""

import pytest

from tests.story import Story, seconds


def request(number, at, outcome="fails", agent="billing", **labels):
    story = Story(f"op-{number}").at(at).start(f"request-{number}", agent=agent, **labels)
    return story.claims_done() if outcome == "succeeds" else story.fails(reason=outcome)


def cycle(**fields):
    return Story().start("a", **fields).waits_on("b").start("b", **fields).waits_on("a")


def test_a_success_clears_only_the_job_of_its_own_project(alerting):
    def nightly(number, project, outcome):
        return request(number, number * 60, outcome, job="nightly", project=project)

    stories = [nightly(1, "shop", "fails"), nightly(2, "blog", "fails"), nightly(3, "blog", "succeeds")]
    assert [alerting.hear(story) for story in stories] == [
        ["nightly in shop failed"],
        ["nightly in blog failed"],
        ["Resolved: nightly in blog failed"],
    ]
    assert alerting.needing_attention() == ["request-1"]
    together = Story()
    together.rows = [row for story in stories for row in story.rows]
    assert together.needing_attention("5m") == ["request-1"]


@pytest.mark.parametrize("project", ["shop", None])
def test_a_success_clears_only_the_job_of_its_own_task(alerting, project):
    def nightly(number, task, outcome):
        return request(number, number * 60, outcome, job="nightly", project=project, task=task)

    stories = [nightly(1, "wiki", "fails"), nightly(2, "blog", "fails"), nightly(3, "blog", "succeeds")]
    stories.append(nightly(4, None, "succeeds"))
    place = " in shop" if project else ""
    assert [alerting.hear(story) for story in stories] == [
        [f"nightly (wiki){place} failed"],
        [f"nightly (blog){place} failed"],
        [f"Resolved: nightly (blog){place} failed"],
        [],
    ]
    together = Story()
    together.rows = [row for story in stories for row in story.rows]
    assert alerting.needing_attention() == together.needing_attention("5m") == ["request-1"]


def test_a_task_that_is_named_after_a_job_continues_it(alerting):
    assert alerting.hear(request(1, 0, job="nightly")) == ["nightly failed"]
    assert alerting.hear(request(2, 60, "succeeds", job="nightly", task="nightly")) == ["Resolved: nightly failed"]
    assert alerting.needing_attention() == []


def test_the_slot_of_a_job_that_never_ran_is_cleared_by_its_first_success(alerting):
    slot = Story("slot").start("slot", job="nightly").event("slot_missed")
    assert alerting.hear(slot) == ["nightly missed its slot"]
    assert alerting.hear(request(1, 60, "succeeds", job="nightly", project="shop")) == [
        "Resolved: nightly missed its slot"
    ]
    assert alerting.needing_attention() == []


def test_a_nightly_failure_is_resolved_by_a_success_that_comes_after_it_left_attention(alerting):
    assert alerting.hear(request(1, 0, job="nightly")) == ["nightly failed"]
    assert (alerting.titles("24h 1m"), alerting.needing_attention()) == ([], [])
    assert alerting.hear(request(2, "24h 5m", "succeeds", job="nightly")) == ["Resolved: nightly failed"]


@pytest.mark.parametrize(
    ("trouble", "recovery", "title"),
    [
        (Story.fails, lambda story: story.event("resumed"), "a failed"),
        (Story.asks, lambda story: story.stops_waiting("you"), "a needs you"),
        (lambda story: story.event("contact_failed"), Story.beats, "a is unreachable"),
        (
            lambda story: story.claims_done().is_checked("t", "failed", depends_on=[story.last_id]),
            lambda story: story.calls("edit", "done"),
            "a claimed a success that its checks deny",
        ),
    ],
)
def test_a_dismissed_run_that_gets_into_the_same_trouble_in_one_batch_is_told_again(alerting, trouble, recovery, title):
    story = trouble(Story().start("a"))
    assert alerting.hear(story) == [title]
    alerting.wait_until("1m")
    alerting.dismiss()
    alerting.wait_until("2m")
    alerting.store(alerting.unheard(trouble(recovery(story.at("2m")))))
    assert (alerting.titles("2m"), alerting.needing_attention()) == ([title], ["a"])


def test_the_next_question_is_not_covered_by_the_acknowledgement_of_the_last(alerting):
    story = Story().start("a").asks()
    alerting.hear(story)
    alerting.acknowledge()
    alerting.wait_until("1m")
    alerting.store(alerting.unheard(story.at("1m").stops_waiting("you").asks(wait="next")))
    assert (alerting.titles("1m"), [each.status for each in alerting.incidents]) == (
        ["a needs you"],
        ["resolved", "open"],
    )


def test_a_cycle_is_told_when_it_becomes_a_deadlock_and_with_its_proposal(alerting):
    story = cycle(metrics=["m"], window_s=60)
    for number in range(4):
        assert alerting.hear(story.after("50s").run("a").progresses(f"page {number}")) == []
    (message,) = alerting.told("4m 21s")
    assert (message.title, "headway recover approve 1" in message.text) == ("a is in a deadlock of 2 agents", True)


def test_what_was_told_as_uncertain_is_told_once_more_when_it_is_certain(alerting):
    story = cycle(checks=["t"], window_s=60).event("heartbeat", "a", depends_on=["late"])
    assert (alerting.hear(story), alerting.titles("61s")) == ([], ["a is uncertain (2 runs)"])
    alerting.follow(story.at("2m").event("heartbeat", id="late"))
    (message,) = alerting.told()
    assert (message.kind, message.title) == ("opened", "a is in a deadlock of 2 agents")
    assert "Proposed: release" in message.text
    assert alerting.hear(story.at("3m").event("heartbeat", depends_on=["later"])) == []
    assert (alerting.hear(story.at("5m").event("heartbeat", id="later")), len(alerting.incidents)) == ([], 1)


@pytest.mark.parametrize(
    ("result", "titles"),
    [
        ("failed", ["a claimed a success that its checks deny", "The recovery of a was ineffective"]),
        ("passed", ["Resolved: a is in a deadlock of 2 agents"]),
    ],
)
@pytest.mark.parametrize("pause", ["0s", "10s"])
def test_a_deadlock_is_resolved_only_if_its_promised_checks_pass(alerting, result, titles, pause):
    story = Story().start("a", checks=["t"]).waits_on("b").start("b").waits_on("a")
    assert (alerting.hear(story), alerting.titles("5m 1s")) == ([], ["a is in a deadlock of 2 agents"])
    alerting.approve()
    story.at("6m").run("b").stops_waiting("a").progresses("x").run("a").stops_waiting("b").after(pause).claims_done()
    alerting.wait_until("6m 10s")
    alerting.store(alerting.unheard(story))
    assert alerting.titles("6m 10s") == []
    assert alerting.hear(story.at("7m").is_checked("t", result)) == titles


@pytest.mark.parametrize("come_back", ["wake_at", "restart"])
@pytest.mark.parametrize("action", ["acknowledge", "snooze", "dismiss", "nothing"])
def test_a_question_is_the_same_incident_after_downtime(alerting, come_back, action):
    story = Story().start("a", heartbeat_s=10).asks()
    assert alerting.hear(story) == ["a needs you"]
    {"acknowledge": alerting.acknowledge, "snooze": lambda: alerting.snooze("1h"), "dismiss": alerting.dismiss}.get(
        action, lambda: None
    )()
    getattr(alerting, come_back)("45s")
    assert alerting.verdicts() == {"a": "uncertain/monitor_was_blind"}
    assert alerting.hear(story.at("50s").beats(until="2m", every="10s")) == []
    assert [each.status for each in alerting.incidents] == ["dismissed" if action == "dismiss" else "open"]


def test_a_proposal_keeps_its_number_through_downtime_and_is_held_until_its_run_is_confirmed(alerting):
    story = cycle(heartbeat_s=10, window_s=60, source="sdk")

    def beat(start, end):
        for at in range(start, end, 10):
            story.at(at).event("heartbeat", "a").event("heartbeat", "b")
        return alerting.hear(story)

    assert beat(10, 80) == ["a is in a deadlock of 2 agents"]
    alerting.approve()
    alerting.restart("115s")
    assert (beat(120, 170), alerting.take(alerting.recovery.run)) == ([], [])
    assert (beat(170, 190), [each.id for each in alerting.take(alerting.recovery.run)]) == ([], [1])


def test_a_question_whose_heartbeats_are_late_is_not_asked_again(alerting):
    story, sent = Story().start("a", heartbeat_s=5).asks(), []
    for at in range(0, 180, 20):
        sent += alerting.hear(story.at(at).beats()) + alerting.titles(at + 16)
    assert sent == ["a needs you", "a is unreachable"]


def test_flapping_is_told_twice_and_resolved_once_it_has_stopped(alerting):
    story, sent = Story().start("a", heartbeat_s=5), []
    for at in range(0, 180, 20):
        alerting.follow(story.at(at).beats())
        sent += alerting.told() + alerting.told(at + 16)
    assert [message.kind for message in sent] == ["opened", "resolved", "opened"]
    assert "It keeps coming back, so it will be called resolved only after 10m without it." in sent[-1].text
    assert (alerting.hear(story.at("3m").claims_done()), alerting.titles("12m 59s")) == ([], [])
    assert alerting.titles("13m 1s") == ["Resolved: a is unreachable"]


def test_a_flapping_job_that_gets_into_another_kind_of_trouble_is_told(alerting):
    for number, outcome in enumerate(["fails", "succeeds"] * 2):
        alerting.hear(request(number, number * 10, outcome, job="sync"))
    dead = Story("dead").at("1m").start("dead", job="sync").event("contact_failed")
    assert alerting.hear(dead) == ["sync is unreachable (2 runs)"]


def test_a_service_s_identical_failures_are_one_incident_until_its_next_success(alerting):
    assert [alerting.hear(request(n, n * 10, "Timeout")) for n in range(4)] == [["billing failed"], [], [], []]
    assert alerting.hear(request(4, 40, "KeyError")) == ["billing failed"]
    assert alerting.hear(request(5, 50, "succeeds", agent="search"), request(6, 60, "succeeds", project="other")) == []
    assert sorted(alerting.hear(request(7, 70, "succeeds"))) == [
        "Resolved: billing failed",
        "Resolved: billing failed (4 runs)",
    ]
    alerting.evaluator.invalidate([f"op-{number}" for number in range(8)])
    assert (alerting.titles("1h"), len(alerting.incidents)) == ([], 2)


def test_a_request_that_was_under_way_when_another_failed_resolves_nothing(alerting):
    slow, other = Story("slow").start("slow", agent="billing"), Story("other").at("1s").start("other", agent="billing")
    alerting.hear(slow, other)
    assert alerting.hear(slow.at("9s").fails(), other.at("10s").claims_done()) == ["billing failed"]


@pytest.mark.parametrize("labels", [{"runtime": "claude-code"}, {"versions": {"command": "billing"}}, {"parent": "p"}])
def test_conversations_commands_and_subagents_that_share_a_name_are_no_service(alerting, labels):
    assert len(alerting.hear(request(1, 0, **labels), request(2, 10, **labels))) == 2
    assert alerting.hear(request(3, 20, "succeeds", **labels)) == []


@pytest.mark.parametrize(("trouble", "title"), [(Story.fails, "nightly failed"), (Story.asks, "nightly needs you")])
def test_what_was_spooled_days_before_the_server_came_back_is_told(alerting, trouble, title):
    alerting.restart("3d")
    alerting.store(trouble(Story().at("1h").start("nightly")).events())
    assert (alerting.titles("3d 1s"), alerting.titles("3d 5s")) == ([], [title])
    alerting.wait_until(seconds("4d") - 1)
    assert alerting.needing_attention() == ["nightly"]
    alerting.wait_until("4d 1s")
    assert alerting.needing_attention() == []


@pytest.mark.parametrize("is_cached", [True, False])
@pytest.mark.parametrize(("trouble", "title"), [(Story.fails, "nightly failed"), (Story.asks, "nightly needs you")])
def test_what_reaches_a_running_server_days_late_is_told_once(alerting, trouble, title, is_cached):
    story = Story().start("nightly")
    alerting.hear(story)
    alerting.wait_until("3d")
    if is_cached:
        alerting.evaluator.read_judge("op", alerting.now)
    late = alerting.unheard(trouble(story.at("1m")))
    alerting.store(late)
    assert alerting.titles("3d 1s") + alerting.titles("3d 5s") == [title]
    alerting.restart("3d 10s")
    alerting.wait_until("3d 23h")
    alerting.evaluator.invalidate(["op"])
    assert (alerting.store(late), alerting.titles("3d 23h"), alerting.needing_attention()) == ([], [], ["nightly"])
    assert (alerting.titles("4d 1s"), alerting.needing_attention()) == ([], [])


def test_old_failures_in_a_log_or_from_over_a_week_ago_are_no_news(alerting):
    alerting.wait_until("9d")
    alerting.store(Story("log").at("7d").start("log").fails().events(), derived=True)
    alerting.store(Story("old").at("1d").start("old").fails().events())
    assert (alerting.titles("9d 1s"), alerting.titles("9d 10m"), alerting.needing_attention()) == ([], [], [])


def test_of_runs_that_lost_their_activity_only_those_in_trouble_need_attention_and_are_told(alerting):
    def thinned(name, last, **fields):
        return last(Story(name).start(name, source_seq=1, **fields), source_seq=9)

    alerting.hear(
        thinned("done", Story.claims_done).event("closed", source_seq=10),
        thinned("unchecked", Story.claims_done, checks=["t"]).event("closed", source_seq=10),
        thinned("failing", Story.fails).event("closed", source_seq=10),
        thinned("asking", Story.asks),
    )
    assert set(alerting.verdicts().values()) == {"uncertain/sequence_gap"}
    assert alerting.needing_attention() == ["asking", "failing", "unchecked"]
    told = {message.alerts[0].incident.run: message.text for message in alerting.told("5m 1s")}
    assert (sorted(told), "otherwise it would be failed" in told["failing"]) == (
        ["asking", "failing", "unchecked"],
        True,
    )


def test_a_job_that_died_while_the_server_was_away_for_days_is_told_and_an_abandoned_conversation_is_not(alerting):
    chat = Story("chat").start("chat", runtime="claude-code")
    alerting.hear(Story().start("backup", heartbeat_s=30), chat)
    alerting.restart("3d")
    assert (alerting.hear(chat.at("3d").event("contact_failed")), alerting.titles("3d 6m")) == (
        [],
        ["backup is unreachable"],
    )
