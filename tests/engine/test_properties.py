"""What must hold for any evidence at all."""

from itertools import groupby
from unittest.mock import patch

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from headway.engine.judge import Judge
from headway.engine.order import CausalOrder
from headway.engine.report import assess, describe_operations, judge_all, report
from headway.model import events as ev
from headway.model.verdicts import MEANINGS
from tests.story import EPOCH, Story

RUNS = ("a", "b", "c")

thorough = settings(max_examples=120, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
one_of = st.sampled_from


def step(kind, **fields):
    return st.fixed_dictionaries({"kind": st.just(kind)} | {name: one_of(values) for name, values in fields.items()})


STARTS = step("started", checks=[[], ["tests"], ["tests", "file"]], heartbeat_s=[None, 60], metrics=[[], ["work"]])
ACTIVITY = st.one_of(
    step("heartbeat"),
    step("tool_started", call=["c1", "c2", "c3"], timeout_s=[None, 30]),
    step(
        "tool_finished", call=[None, None, "c1", "c2"], input=["ls"], output=["same", "other", None], ok=[True, False]
    ),
    step("progress", metric=["work"], value=[1, 2, 3]),
    step("usage", request=["r1", "r2"], cost_usd=[0.25, 0.5]),
)
STEPS = st.one_of(
    ACTIVITY,
    step("wait_started", wait=["w1", "w2"], blocker=RUNS, blocker_type=["agent"] * 4 + ["human", "external"]),
    step("wait_ended", wait=["w1", "w2"]),
    step("claimed_done"),
    step("outcome_checked", source=["ci"], check=["tests", "file"], result=["passed", "passed", "failed"]),
    step("contact_failed", source=["probe"]),
    one_of([{"kind": kind} for kind in ("failed", "cancelled", "closed", "resumed")]),
)

FINISH = [{"kind": "claimed_done"}] + [
    {"kind": "outcome_checked", "source": "ci", "check": check, "result": "passed"} for check in ("tests", "file")
]


@st.composite
def evidence(draw):
    """Sound evidence of up to three runs. Sources count their events, and some events are slow to arrive."""
    story, at, counters = Story(), 0, {}
    runs = RUNS[: draw(st.integers(1, 3))]
    steps = [(run, draw(STARTS)) for run in runs]
    steps += draw(st.lists(st.tuples(one_of(runs), STEPS), min_size=3, max_size=25))
    # Chance alone would seldom bring a run to its checks.
    finish = [(runs[0], fields) for fields in draw(one_of([[], FINISH]))]
    cut = draw(st.integers(len(runs), len(steps)))
    for run, fields in steps[:cut] + finish + steps[cut:]:
        at += draw(one_of([0, 1, 20, 200]))
        source = fields.get("source", run)
        counters[source] = counters.get(source, 0) + 1
        causes = [draw(one_of(story.rows))["id"]] if story.rows and draw(st.booleans()) else []
        story.at(at + draw(one_of([0, 0, 0, 45])))
        story.event(run=run, source_seq=counters[source], depends_on=causes, event_at=EPOCH + at, **fields)
    return story.events()


def end_of(events):
    return max(event.observed_at for event in events)


def judged(events, now):
    return report(judge_all(events, now), now, {})


def verdicts(found):
    return {run.run: (run.state, run.reason, run.leaning, run.root_cause, run.findings) for run in found.runs}


LATER = one_of([0, 30, 400, 4000])


@thorough
@given(evidence(), LATER, st.data())
def test_order_of_arrival_changes_nothing(events, later, data):
    now = end_of(events) + later
    assert judged(data.draw(st.permutations(events)), now) == judged(events, now)


@thorough
@given(evidence(), LATER, st.data())
def test_redelivery_changes_no_verdict(events, later, data):
    now = end_of(events) + later
    again = data.draw(st.lists(st.tuples(one_of(events), LATER), min_size=1, max_size=10))
    copies = [replace(event, observed_at=event.observed_at + delay) for event, delay in again]
    assert verdicts(judged(copies + events, now)) == verdicts(judged(events, now))


@thorough
@given(evidence(), LATER, st.fixed_dictionaries(dict.fromkeys([*RUNS, "ci", "probe"], st.integers(-86400, 86400))))
def test_clock_skew_changes_nothing(events, later, skew):
    now = end_of(events) + later
    skewed = [replace(event, event_at=event.event_at + skew[event.source]) for event in events]
    assert judged(skewed, now) == judged(events, now)


def effects_of(cause, events):
    """The ids of what names an event as a cause, and of all that follows. `events` are in their true order."""
    effects, sources = {cause.id}, set()
    for event in events[events.index(cause) + 1 :]:
        if event.source in sources or effects.intersection(event.depends_on):
            effects.add(event.id)
            sources.add(event.source)
    return effects


@thorough
@given(evidence().filter(lambda events: any(event.depends_on for event in events)), LATER, st.data())
def test_removing_a_cause_never_gives_a_surer_verdict(events, later, data):
    now = end_of(events) + later
    lost = data.draw(one_of([cause for cause in events if any(cause.id in event.depends_on for event in events)]))
    bereft = {event.run for event in events if lost.id in event.depends_on}
    (judge,) = judge_all([event for event in events if event is not lost], now)
    for run in judge.runs.values():
        if run.verdict.state == "verified":
            # The one verdict that outranks a fault, and only on checks that do not follow from what was lost.
            checks = run.summary.proof[1:] or run.summary.passed_checks()
            assert effects_of(lost, events).isdisjoint(check.id for check in checks)
        elif run.id in bereft:
            assert (run.verdict.state, MEANINGS[run.verdict.reason].confidence) == ("uncertain", "low")


@thorough
@given(st.lists(st.tuples(STEPS, st.integers(0, 200)), min_size=1, max_size=10))
def test_a_final_verified_survives_any_later_arrival(arrivals):
    story = Story().start("a", checks=["tests"]).at(50).claims_done().at(100).is_checked("tests")
    judge = Judge()
    judge.advance(story.events(), EPOCH + 100)
    for fields, at in arrivals:
        judge.advance(story.at(at).event(run="a", **fields).events()[-1:], EPOCH + 200)
        assert judge.runs["op", "a"].verdict.state == "verified"


@thorough
@given(st.lists(ACTIVITY, min_size=1, max_size=10), one_of([[], ["tests"]]), LATER, st.data())
def test_verified_never_regresses_on_late_evidence_of_earlier_activity(activity, promised, later, data):
    story = Story().start("a", checks=promised, source_seq=1)
    story.at(50).claims_done(source_seq=2).at(100).is_checked("tests", depends_on=[story.last_id])
    assert story.verdict("a") == "verified/checks_passed"
    for fields in activity:
        story.at(data.draw(st.integers(0, 49))).event(source="telemetry", **fields)
        assert story.verdict("a", at=100 + later) == "verified/checks_passed"


@thorough
@given(evidence(), LATER, st.data())
def test_judging_as_evidence_trickles_in_late_equals_judging_at_once(events, later, data):
    now = end_of(events) + later
    arrivals = data.draw(st.permutations(events))
    # Small checkpoints, so that short stories rewind to them too.
    with patch("headway.engine.run.CHECKPOINT_EVERY", 3):
        judge, clock = Judge(), EPOCH
        for event in arrivals:
            clock = max(clock, event.observed_at)
            judge.advance([event], clock)
        judge.advance([], now)
    at_once = Judge()
    at_once.advance(events, now)
    # A final `verified` outlives evidence that comes after it, so it alone may depend on the order of arrival.
    if not any(run.summary.proof for each in (judge, at_once) for run in each.runs.values()):
        assert verdicts(report([judge], now, {})) == verdicts(report([at_once], now, {}))
    for key, run in at_once.runs.items():
        twin = judge.runs[key]
        assert [entry.event for entry in twin.entries] == [entry.event for entry in run.entries]
        assert (twin.summary.steps, twin.summary.spend) == (run.summary.steps, run.summary.spend)


@thorough
@given(evidence(), st.data())
def test_a_different_event_under_a_used_id_is_never_passed_over(events, data):
    first, now = data.draw(one_of(events)), end_of(events)
    rival = ev.Heartbeat(id=first.id, run=first.run, operation=first.operation, source="rival", observed_at=now)
    (run,) = [run for run in judged([*events, rival], now).runs if run.run == first.run]
    assert run.reason in ("conflicting_evidence", "checks_passed")


@thorough
@given(evidence(), st.data())
def test_the_short_path_orders_events_as_the_general_one_does(events, data):
    lost = data.draw(st.lists(one_of(events), max_size=2))
    arrivals = sorted((event for event in events if event not in lost), key=lambda event: event.observed_at)

    def ordered():
        order = CausalOrder()
        for _, batch in groupby(arrivals, lambda event: event.observed_at):
            order.add(batch)
        return [(entry.event.id, entry.position, entry.faults, entry.tainted) for entry in order.entries]

    by_short_path = ordered()
    with patch.object(CausalOrder, "_try_append", return_value=False):
        assert ordered() == by_short_path


def stored_over_time(events, now):
    """What a server would hold after each instant, if it stored only the runs that the judge calls changed."""
    judge, stored, states = Judge(), {}, []
    instants = [(at, list(batch)) for at, batch in groupby(sorted(events, key=observed), observed)]
    for at, batch in [*instants, (now, [])]:
        stored |= {run.key: assess(judge, run).record for run in judge.advance(batch, at)}
        assert stored == {run.key: assess(judge, run).record for run in judge.runs.values()}
        states.append(
            (stored.copy(), describe_operations(judge, judge.orders), [r.spans[:] for r in judge.runs.values()])
        )
    return states


def observed(event):
    return event.observed_at


@thorough
@given(evidence(), LATER)
def test_rebuilding_the_wait_graph_only_on_a_change_changes_nothing(events, later):
    now = end_of(events) + later
    with patch("headway.engine.judge.graph_inputs", lambda *_: object()):
        expected = stored_over_time(events, now)
    assert stored_over_time(events, now) == expected
