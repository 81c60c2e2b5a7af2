"""Each folder in formats/ is a data folder as a release wrote it, and what that release served from it.

They are never written again: a change of format adds a folder, and a migration for the others.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from headway.storage.codec import decode_event
from headway.storage.database import Database
from tests import live
from tests.finished import finished
from tests.recovery.harness import OneSourceStory
from tests.web.pages.stories import send_stories

FORMATS = sorted(Path(__file__).with_name("formats").iterdir())
TIMELESS = {
    "runs": "run operation agent parent state reason steps tokens cost_usd started_at history checks job project",
    "incidents": "id cause opened_at title run state reason why",
    "recoveries": "id incident run state action message way limits idempotency_key log",
}
CHECK_FIELDS = ("check", "result", "counts", "source", "at", "rubric", "uncertainty")
# What it is by now depends on the date.
UNFINISHED = "searcher"


def timeless(kind, records):
    kept = [each for each in records if each["run"] not in (UNFINISHED, "spooled")]
    return sorted(json.dumps([stored(each[name], name) for name in TIMELESS[kind].split()]) for each in kept)


def stored(value, name):
    """Records gain fields, which an older release did not serve."""
    return [[check[field] for field in CHECK_FIELDS] for check in value] if name == "checks" else value


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_released_data_folder_opens_whole(folder, tmp_path):
    served = json.loads((folder / "served.json").read_text())
    data = shutil.copytree(folder / "data", tmp_path / "data")
    (config := tmp_path / "headway.toml").write_text('retention = "3650d"')
    with live.Server(data, "--config", config, "--require-token") as server:
        server.http.headers.update(live.bearer(served["token"]))
        live.until(lambda: server.verdicts().get("spooled") == "failed/failed")
        counted = server.get("stats")["events"]
        for kind in TIMELESS:
            assert timeless(kind, server.get(kind)[kind]) == timeless(kind, served[kind])

    # Verdicts can be rebuilt from the log alone, and new fingerprints still compare with the stored ones.
    with closing(Database(data / "headway.db")) as database, database.transaction() as connection:
        kinds = [decode_event(body, "-", 0).kind for (body,) in connection.exec_driver_sql("select body from events")]
        # Whether the spool is late enough for a blind period of its own depends on the date.
        assert counted == len(kinds) == served["events"] + 2 + kinds.count("monitor_blind")
        connection.exec_driver_sql("delete from runs")
        connection.exec_driver_sql("update operations set due_at = 0")
    with live.Server(data, "--config", config) as server:
        rebuilt = {run["run"]: (run["reason"], run["steps"]) for run in server.runs() if run["run"] != UNFINISHED}
        stored = {run["run"]: (run["reason"], run["steps"]) for run in served["runs"] if run["run"] != UNFINISHED}
        assert rebuilt == stored | {"spooled": ("failed", 0)}
        server.send(OneSourceStory("search", "agent").run(UNFINISHED).repeats(1, id="third").rows).raise_for_status()
        assert server.verdicts()[UNFINISHED] == "stuck/loop"


def test_format_1_has_no_follow_ups_or_titles_until_new_runs_bring_them(tmp_path):
    served = json.loads((FORMATS[0] / "served.json").read_text())
    data = shutil.copytree(FORMATS[0] / "data", tmp_path / "data")
    (config := tmp_path / "headway.toml").write_text('retention = "3650d"')
    with live.Server(data, "--config", config) as server:
        live.until(lambda: "spooled" in server.verdicts())
        old = server.runs(order="follow_up")
        assert {run["run"] for run in old} == {run["run"] for run in served["runs"]} | {"spooled"}
        assert {run[name] for run in old for name in ("receipt", "follow_up", "title", "command")} == {None}
        send_stories(server, finished("new", "edit red"), now="1m")
        assert [run["run"] for run in server.runs(follow_up="tests_failed")] == ["new"]
        assert "To follow up" in server.http.get("/").raise_for_status().text
