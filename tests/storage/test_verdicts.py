from random import Random

import pytest

from headway.engine.report import assess, describe_operations, judge_all, report
from headway.storage import event_log, queries, verdicts
from tests.story import EPOCH, Story

NOW = EPOCH + 3600


def judged(connection, judge):
    [(id, name)] = event_log.named(connection, judge.orders).items()
    [record] = describe_operations(judge, [name])
    return verdicts.Judged(id, record, NOW, NOW, [assess(judge, run) for run in judge.runs.values()])


@pytest.mark.parametrize("seed", range(10))
def test_the_store_clears_the_same_runs_of_a_job_as_a_report_in_any_order_of_saving(database, seed):
    rng, events = Random(seed), []
    for number in range(12):
        story = Story(f"op{number}").at(rng.randrange(6) * 60).start("run", job=rng.choice(["report", "backup"]))
        rng.choice([story.fails, story.claims_done, lambda story=story: story.waits_on("ana", "human")])()
        events += story.events()
    judges = list(judge_all(events, NOW))
    expected = {run.key: run.attention for run in report(judges, NOW, {}).runs}
    rng.shuffle(judges)
    with database.transaction() as connection:
        event_log.append(connection, [event_log.Append(events)])
        for start in range(0, len(judges), size := rng.randint(1, 4)):
            verdicts.save(connection, [judged(connection, judge) for judge in judges[start : start + size]])
        stored = queries.find_runs(connection, queries.Filter(), NOW, 100).runs
    assert {run.key: run.attention for run in stored} == expected
