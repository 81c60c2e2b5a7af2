"""`serve` and `check` must say the same of the same evidence, with a configuration in force."""

from contextlib import closing

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import headway
from headway.cluster.forwarder import as_native
from headway.config import load
from headway.model.events import Started
from headway.model.time import as_datetime
from headway.outcomes.binder import FRESH_S
from headway.storage.schema import metadata
from tests import sqlite
from tests.engine.test_properties import end_of, evidence
from tests.server.harness import SteppedServer
from tests.story import EPOCH

seeded = settings(
    max_examples=40, phases=["generate"], deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
one_of = st.sampled_from

LIMITS = [
    ['window = "30s"', 'window = "2h"', ""],
    ["window_steps = 2", ""],
    ["spend_without_progress_usd = 0.3", ""],
    ["unattended = true", ""],
    ["infer_progress = true", ""],
    ['owner = "ops"', ""],
]
PROMISES = 'checks = [{ type = "file", path = "/absent" }]\nprogress = [{ type = "git_commits" }]'


@st.composite
def configs(draw, promises=""):
    matches = draw(st.lists(one_of(['agent = "a"', 'agent = "*"', 'project = "shop"']), min_size=1, max_size=2))
    tasks = (
        [f'[[task]]\nname = "task {number}"\nmatch = {{ {match} }}', *(draw(one_of(each)) for each in LIMITS), promises]
        for number, match in enumerate(matches)
    )
    return "\n".join(line for task in tasks for line in task)


@st.composite
def labelled_evidence(draw):
    """Some runs have a project, and some are subagents."""
    labels = st.fixed_dictionaries({"project": one_of([None, "shop"]), "parent": one_of([None, None, "lead"])})
    return [replace(event, **draw(labels)) if type(event) is Started else event for event in draw(evidence())]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Return the runs as a server has them after `deliver`, and as `check` has them at the same time."""
    folder = tmp_path_factory.mktemp("agreement")
    config, log, database = folder / "headway.toml", folder / "events.jsonl", sqlite.opened(folder / "headway.db")
    with closing(database.engine.raw_connection()) as connection:
        connection.execute("pragma synchronous = off")

    def both(events, toml, deliver):
        with database.transaction() as connection:
            for table in reversed(metadata.sorted_tables):
                connection.execute(table.delete())
        config.write_text(toml)
        log.write_bytes(b"".join(map(native, events)))
        server = SteppedServer(database, EPOCH, load(config))
        deliver(server)
        checked = headway.check(log, now=as_datetime(server.now), config=config)
        assert checked.problems == []
        return [sorted(runs, key=lambda run: run.run) for runs in (server.runs(), checked.runs)]

    yield both
    database.close()


def native(event):
    return msgspec.json.encode(as_native(event, None)) + b"\n"


def all_at_once(events, age_s):
    def deliver(server):
        server.wait_until(end_of(events) - EPOCH + age_s)
        server.store(events)
        server.work()

    return deliver


@seeded
@given(labelled_evidence(), configs(), one_of([0, 60, 900, 3 * 3600]))
def test_they_agree_however_late_the_evidence_arrives(both, events, toml, age_s):
    served, checked = both(events, toml, all_at_once(events, age_s))
    assert served == checked


@seeded
@given(labelled_evidence(), configs(), one_of([1, 60, 900]))
def test_they_agree_when_the_server_watches_live(both, events, toml, later_s):
    def deliver(server):
        for at in sorted({event.observed_at for event in events}):
            server.wait_until(at - EPOCH)
            server.store([event for event in events if event.observed_at == at])
            server.work()
        server.wait_until(server.now - EPOCH + later_s)

    served, checked = both(events, toml, deliver)
    assert served == checked


@seeded
@given(labelled_evidence(), configs(PROMISES), one_of([FRESH_S, 900, 3 * 3600]))
def test_they_agree_on_a_task_with_checks_once_it_is_too_late_to_run_them(both, events, toml, age_s):
    served, checked = both(events, toml, all_at_once(events, age_s))
    assert served == checked
