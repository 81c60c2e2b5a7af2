"""A server's ledgers: the same figures as logs give, through time, renaming, retention and an upgrade."""

import json
import shutil
from contextlib import closing
from datetime import date
from math import inf
from random import Random
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config as Migrations

from headway.config import Config
from headway.config.schema import Channel
from headway.notify import digests
from headway.reporting import keeping
from headway.reporting.days import bounds_of, totals_by_day
from headway.reporting.lanes import find_lanes
from headway.reporting.period import report_period
from headway.storage import ledgers
from headway.storage.database import MIGRATIONS, Database
from headway.storage.ledger_queries import Bounds
from tests.reporting.harness import events_of, from_logs, from_server, load, nightly
from tests.storage.test_formats import FORMATS
from tests.story import EPOCH, Story

HOUR = 3600


def random_story(rng, name):
    story = Story(name).at(rng.randrange(HOUR)).start("lead", project=rng.choice(["shop", "a\0b", None]), checks=["t"])
    story.start("helper", parent="lead")
    for step in range(8):
        story.after(rng.choice([5, 200, 900])).run(rng.choice(["lead", "helper"]))
        rng.choice(
            [
                lambda: story.spends(
                    rng.choice([None, 0.25, 2]), model=rng.choice("xy"), request=rng.choice([None, "q"])
                ),
                lambda: story.spends(1, model="x").repeats(9, ok=False, every="1s").spends(0.5),
                lambda step=step: story.calls(f"read {step}", f"part {step}"),
                story.asks,
                lambda: story.stops_waiting("you"),
            ]
        )()
    story.run("lead")
    return rng.choice([story.fails, story.beats, lambda: story.claims_done().after(1).is_checked("t")])()


def test_a_server_that_watched_gives_the_figures_of_the_logs_and_periods_add_up(stepped):
    rng = Random(3)
    stories = [random_story(rng, f"op{number}") for number in range(5)]
    events = events_of(*stories)
    for at in range(1200, 4 * HOUR + 1, 1200):
        stepped.store([event for event in events if at - 1200 <= event.observed_at - EPOCH < at])
        stepped.wait_until(at)
    for by, since in (("project", None), ("model", None), ("model", "1h"), ("agent", "1h")):
        served, read = from_server(stepped, since, by=by), from_logs(*stories, at="4h", since=since, by=by)
        assert (served.totals, served.groups) == (read.totals, read.groups)
    whole, parts = from_server(stepped).totals, [from_server(stepped, until="1h"), from_server(stepped, "1h")]
    assert whole.cost_usd == sum(run.cost_usd or 0 for run in stepped.runs())
    for figure in ("runs", "cost_usd", "unpriced_requests", "cost_without_progress_usd", "waiting_s"):
        assert sum(getattr(part.totals, figure) or 0 for part in parts) == getattr(whole, figure) > 0


def test_a_late_parent_labels_its_subagent_and_an_alias_counts_once(stepped):
    load(stepped, Story().start("helper", parent="lead").spends(2).claims_done().run("span").spends(1), at="1m")
    late = Story().start("lead", task="ship", id="late").event("joined", alias="span", id="joined")
    load(stepped, late, at="2m")
    [group] = from_server(stepped, by="task").groups
    assert (group.name, group.runs, group.cost_usd) == ("ship", 2, 3)


def test_a_wait_whose_events_arrive_late_keeps_its_length(stepped):
    story = Story().start("run")
    load(stepped, story, at="20m")
    load(stepped, story.at("1m").asks().at("9m").stops_waiting("you").claims_done(), at="21m")
    assert from_server(stepped).totals.waiting_s == 480


def test_a_wait_stops_counting_when_its_attention_expires_and_retention_takes_the_ledger(stepped):
    load(stepped, Story().start("run").spends(1).asks(), at="2h")
    assert from_server(stepped).totals.waiting_s == 2 * HOUR
    stepped.wait_until("25h")
    assert (from_server(stepped).totals.waiting_s, from_server(stepped).totals.unanswered_waits) == (0, 1)
    load(stepped, Story().at("25h").event("cancelled", "run", id="end"), at="30h")
    assert stepped.features.drop_expired(stepped.now) == 1
    report = from_server(stepped, "1h", retention_s=HOUR)
    assert (from_server(stepped).groups, report.kept_since.timestamp()) == ([], stepped.now - HOUR)


def test_a_period_from_before_the_servers_first_day_says_so(stepped):
    for at in (EPOCH + 48 * HOUR, EPOCH + 90 * HOUR):
        stepped.query(ledgers.note_start, at)
    stepped.wait_until("99h")
    assert from_server(stepped, "25h").watched_since is None
    assert from_server(stepped, "23h").watched_since.timestamp() == EPOCH + 48 * HOUR


def test_days_are_the_readers_and_the_day_that_the_clocks_go_back_has_25_hours(stepped):
    zone, days = ZoneInfo("Europe/Madrid"), [date(2026, 10, number) for number in (24, 25, 26)]
    start, end = (at - EPOCH for at in bounds_of(days[1], zone, inf))
    assert end - start == 25 * HOUR
    over = Story("over").at(start - 30).start("run").spends(1).asks().at(start + 30).spends(2)
    over.at(end + 30).stops_waiting("you").spends(4).claims_done()
    load(stepped, over, Story("late").at(end - 1).start("run").spends(8).fails(), at=end + HOUR)
    periods = [bounds_of(day, zone, stepped.now) for day in days]
    expected = [({}, 1), ({"failed": 1}, 10), ({"unverified": 1}, 4)]
    for shown in (slice(0, 3), slice(0, 2), slice(1, 2), slice(2, 3)):
        assert [(day.states, day.cost_usd) for day in stepped.query(totals_by_day, periods[shown])] == expected[shown]
    totals = stepped.query(report_period, periods[1], stepped.now).totals
    assert (totals.states, totals.cost_usd, totals.waiting_s) == ({"failed": 1}, 10, 25 * HOUR)
    lanes = stepped.query(find_lanes, periods[1], stepped.now).shown
    assert [(lane.usd, lane.waiting_s, len(lane.failures)) for lane in lanes] == [(2, 25 * HOUR, 0), (8, 0, 1)]


def test_the_digest_has_the_headline_and_names_a_regression_as_text(stepped):
    runs = [nightly(number, passes=number < 10, name="@all") for number in range(15)]
    asker = Story().start("run").spends(model="new").asks().at("2h").stops_waiting("you").claims_done()
    load(stepped, *runs, asker, at="15h")
    channel = Channel(webhook="http://127.0.0.1:9/")
    message = stepped.query(digests.message, "id", Config(channels=(channel,)), channel, "http://h", stepped.now)
    lines = message.text.splitlines()
    assert lines[:3] == [
        "16 runs in the last day: 10 verified, 5 false success, 1 unverified.",
        "Cost: at least $15.00; $1.50 for each verified outcome; 1 request has no known price.",
        "Waited on a person: 2h.",
    ]
    assert lines[-2:] == [
        "Worse: \uff20all succeeded in 0 of its last 5 runs, against 10 of the 10 before",
        "http://h/history",
    ]


def restore_format_1(database, copy):
    """Put a database back to the tables of format 1, with its rows."""
    source, tables = sa.create_engine(f"sqlite:///{copy}"), sa.MetaData()
    with source.connect() as reading, database.transaction() as writing:
        tables.reflect(writing)
        tables.drop_all(writing)
        config = Migrations(attributes={"connection": writing})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0004")
        (old := sa.MetaData()).reflect(reading, only=lambda name, _: name != "alembic_version")
        (new := sa.MetaData()).reflect(writing)
        for table in old.sorted_tables:
            if rows := reading.execute(table.select()).mappings().all():
                writing.execute(new.tables[table.name].insert(), [dict(row) for row in rows])
    source.dispose()


def test_the_runs_of_format_1_are_counted_after_the_upgrade(database, tmp_path):
    served = json.loads((FORMATS[0] / "served.json").read_text())["runs"]
    restore_format_1(database, shutil.copy(FORMATS[0] / "data/headway.db", tmp_path / "old.db"))
    location = database.engine.url.render_as_string(False) if database.is_shared else tmp_path / "headway.db"
    with closing(Database(location)) as upgraded, upgraded.transaction() as connection:
        now = connection.scalar(sa.text("select max(observed_at) from events")) + 1
        everything = Bounds(-inf, inf)
        assert report_period(connection, everything, now).uncounted_operations == len({r["operation"] for r in served})
        while operations := ledgers.missing(connection, 2):
            ledgers.save_missing(connection, operations, keeping.derive(connection, operations, now))
        report = report_period(connection, everything, now)
    states = [run["state"] for run in served]
    assert (report.totals.states, report.uncounted_operations) == ({s: states.count(s) for s in states}, 0)
    assert report.totals.cost_usd == pytest.approx(sum(run["cost_usd"] or 0 for run in served))
    assert report.totals.cost_usd > 0


def test_jobs_of_one_name_in_other_projects_or_tasks_have_their_own_lanes_and_highlights(stepped):
    places = [("shop", None), ("blog", None), ("blog", "media"), ("blog", "media")]
    runs = [nightly(at, passes=False, project=project, task=task) for at, (project, task) in enumerate(places)]
    load(stepped, *runs, at="5h")
    assert [(each.run.project, each.run.task) for each in from_server(stepped).worth_a_look[:3]] == places[2::-1]
    lanes = stepped.query(find_lanes, Bounds(EPOCH, inf), stepped.now).shown
    assert [(lane.job, lane.project, lane.runs) for lane in lanes] == [
        ("nightly", "shop", 1),
        ("nightly", "blog", 1),
        ("nightly (media)", "blog", 2),
    ]


def test_a_missed_slot_is_not_drawn_as_work(stepped):
    load(stepped, Story().start("slot", job="nightly").at("2m").event("slot_missed"), at="1h")
    (lane,) = stepped.query(find_lanes, Bounds(EPOCH, inf), stepped.now).shown
    assert ({span.kind for span in lane.spans}, len(lane.failures)) == ({"other"}, 1)
