"""Any interleaving of evidence, approvals, time and restarts, against a model that reads no recovery's state."""

import os
from collections import Counter
from contextlib import suppress
from itertools import count

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from headway.recovery.model import Refused
from tests import sqlite
from tests.recovery.harness import OneSourceStory, RecoveryServer
from tests.story import EPOCH

PER_HOUR, APPROVED_WITHIN_S, DELIVERED_WITHIN_S = 3, 3600, 900
# Two share an operation, and two share an id. All have one agent's name.
RUNS = [("one", "a"), ("one", "b"), ("two", "a")]
TROUBLES = ["loops", "claims falsely", "deadlocks"]
DEEDS = [*TROUBLES, "progresses", "asks", "is answered", "stops waiting", "claims truly", "spends", "loses an event"]

runs, flags = st.sampled_from(RUNS), st.booleans()
recent = st.integers(0, 2)


class Fleet(RuleBasedStateMachine):
    def __init__(self, path, tally):
        super().__init__()
        self.tally, self.database = tally, sqlite.opened(path)
        self.recovering = RecoveryServer(self.database)
        self.stories = {name: OneSourceStory(name) for name in ("one", "two")}
        self.stored, self.numbers = Counter(), count()
        self.asking, self.approved_at, self.rejected, self.deliveries, self.logs = set(), {}, set(), [], {}
        self.first_seen_at = {}

    def teardown(self):
        self.database.close()

    @initialize(attempts=st.integers(1, 2), standing=flags, troubles=st.lists(st.sampled_from(TROUBLES), min_size=3))
    def begin(self, attempts, standing, troubles):
        self.attempts = attempts
        self.configure(standing)
        for operation, run in RUNS:
            self.stories[operation].start(run, agent="worker", window_s=60, checks=["report"])
        for run, trouble in zip(RUNS, troubles, strict=False):
            self.act(run, trouble, judged=True)
        self.let_time_pass(70, judged=True)

    @rule(standing=flags)
    def configure(self, standing):
        self.standing = standing
        terms = f"attempts = {self.attempts}, approve = {['nudge', 'reopen'] if standing else []}"
        task = f'[[task]]\nname = "work"\nmatch = {{ agent = "worker" }}\nrecovery = {{ {terms} }}'
        self.recovering.configure(f"recoveries_per_hour = {PER_HOUR}\n{task}")

    @rule(run=runs, deed=st.sampled_from(DEEDS), judged=flags)
    def act(self, run, deed, judged):
        operation, name = run
        self.recovering.now += 1
        story = self.stories[operation].at(self.recovering.now - EPOCH).run(name)
        if deed == "loops":
            story.repeats(10, every="0s")
        elif deed.startswith("claims"):
            story.claims_done().is_checked(
                "report", "passed" if "truly" in deed else "failed", depends_on=[story.last_id]
            )
        elif deed == "deadlocks":
            story.run("a").waits_on("b", wait="peer").run("b").waits_on("a", wait="peer")
        elif deed == "progresses":
            story.progresses(f"page {next(self.numbers)}")
        elif deed == "asks":
            story.asks()
            self.asking.add(run)
        elif deed == "is answered":
            story.stops_waiting("you")
            self.asking.discard(run)
        elif deed == "stops waiting":
            story.stops_waiting("peer")
        elif deed == "spends":
            story.spends(1.5)
        else:
            story.event("heartbeat", depends_on=["lost"])
        self.store(judged)

    def store(self, judged):
        for name, story in self.stories.items():
            self.recovering.store(story.events()[self.stored[name] :])
            self.stored[name] = len(story.rows)
        if judged:
            self.recovering.work()

    @rule(seconds=st.sampled_from([5, 50, 70, 130, 1000, 4000]), judged=flags)
    def let_time_pass(self, seconds, judged):
        self.recovering.now += seconds
        self.recovering.pipeline.downtime.ticked_at = self.recovering.now
        if judged:
            self.recovering.work()

    @rule(seconds=st.sampled_from([0, 100]))
    def restart(self, seconds):
        self.recovering.restart(self.recovering.now + seconds - EPOCH)

    def pick(self, back):
        return max(len(self.logs) - back, 1)

    @rule(back=recent, then_fetch=flags)
    def approve(self, back, then_fetch):
        with suppress(Refused):
            self.recovering.approve(id := self.pick(back))
            assert id not in self.approved_at.keys() | self.rejected
            assert self.recovering.now < self.first_seen_at.get(id, self.recovering.now) + APPROVED_WITHIN_S
            self.approved_at[id] = self.recovering.now
        if then_fetch:
            self.everyone_fetches(confirms=True)

    @rule(back=recent)
    def reject(self, back):
        with suppress(Refused):
            self.rejected.add(self.recovering.dispatcher.reject(self.pick(back), "ana", self.recovering.now).id)

    @rule(confirms=flags)
    def everyone_fetches(self, confirms):
        for operation, run in RUNS:
            for recovery in self.recovering.take(run, operation=operation, confirm=confirms):
                assert recovery.key == (operation, run)
                self.check(recovery)

    @rule(back=recent)
    def the_server_tries_to_send(self, back):
        if begun := self.recovering.dispatcher.begin(self.pick(back), self.recovering.now):
            self.check(begun[0])

    @rule(back=recent, result=st.sampled_from(["taken", "refused", "unknown"]))
    def word_of_a_delivery_comes(self, back, result):
        with suppress(Refused):
            self.recovering.dispatcher.finish(id := self.pick(back), result, "so it is said", self.recovering.now)
            assert id in [each.id for each, _ in self.deliveries]

    def check(self, recovery):
        now, (operation, run) = self.recovering.now, recovery.key
        if recovery.id in self.approved_at:
            assert now < self.approved_at[recovery.id] + DELIVERED_WITHIN_S
        else:
            assert self.standing
            assert recovery.action in ("nudge", "reopen")
        assert recovery.id not in self.rejected | {each.id for each, _ in self.deliveries}
        assert recovery.key not in self.asking
        assert self.stories[operation].record(run, at=now - EPOCH).state in ("stuck", "false_success")
        self.deliveries.append((recovery, now))
        alike = [each for each, _ in self.deliveries if (each.key, each.action) == (recovery.key, recovery.action)]
        assert len(alike) <= self.attempts
        assert sum(at > now - 3600 for _, at in self.deliveries) <= PER_HOUR
        self.tally[recovery.action] += 1

    @invariant()
    def the_record_only_grows_and_a_run_has_one_recovery_at_a_time(self):
        found = self.recovering.recoveries
        for each in found:
            before = self.logs.get(each.id, [])
            assert each.log[: len(before)] == before
            self.logs[each.id] = each.log
            self.first_seen_at.setdefault(each.id, self.recovering.now)
        assert len(found) == len(self.logs)
        assert max(Counter(each.key for each in found if each.is_live).values(), default=0) <= 1


def test_nothing_is_delivered_unapproved_twice_past_a_limit_to_another_run_or_to_one_that_asks(tmp_path):
    tally, numbers = Counter(), count()
    examples = int(os.environ.get("HEADWAY_TEST_EXAMPLES", 50))
    chosen = settings(
        max_examples=examples, stateful_step_count=30, deadline=None, suppress_health_check=list(HealthCheck)
    )
    # By chance, a round now and then delivers little. Another round then adds to it.
    for number in range(3):
        run_state_machine_as_test(seed(number)(lambda: Fleet(tmp_path / f"{next(numbers)}.db", tally)), settings=chosen)
        if tally.total() >= 10:
            break
    print(dict(tally))
    assert tally.total() >= 10, "too little was delivered for this to show anything"
