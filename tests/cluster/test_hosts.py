import json
import os
import subprocess
import sys

import msgspec
import pytest

from headway.auth.guests import as_guests, guest_name
from headway.cluster import hosts
from headway.cluster.forwarder import as_native
from headway.config import Config
from headway.model.records import Terminal
from headway.runtimes.api import Environment
from headway.runtimes.native.fields import normalised
from headway.runtimes.native.reader import to_event
from tests.incidents.test_grouping import EVERYONE, titles
from tests.live import Server, bearer, make_token, until
from tests.story import Story


class Collector(Server):
    command = "collect"


@pytest.fixture
def centre(stepped):
    stepped.config = Config(channels=(EVERYONE,))
    stories = [Story(name).start(name, heartbeat_s=10, host="box") for name in ("a", "b", "c")]
    stepped.receive([event for story in stories for event in story.events()])
    hosts.record_report(stepped.pipeline, "box", "box", {"a": Terminal(alive=True)}, stepped.now)
    return stepped


def watch(stepped, at):
    stepped.wait_until(at)
    hosts.detect_outages(stepped.pipeline, 1e6, stepped.now)
    stepped.work()


def test_a_silent_host_is_one_incident_and_what_stays_silent_after_it_is_another(centre):
    watch(centre, "59s")
    assert (titles(centre), centre.needing_attention()) == ([], ["a", "b", "c"])
    watch(centre, "61s")
    assert titles(centre) == ["the host box is unreachable (4 runs)"]
    assert centre.runs(run="a")[0].terminal.alive is None
    watch(centre, "10m")
    assert titles(centre) == []
    centre.receive([event for name in "ab" for event in Story(name).start(name).at("10m").claims_done().events()[1:]])
    hosts.record_report(centre.pipeline, "box", "box", {}, centre.now)
    centre.work()
    assert sorted(titles(centre)) == ["Resolved: the host box is unreachable (4 runs)", "c at box is unreachable"]


def test_a_run_that_goes_silent_on_a_live_host_is_its_own_incident(centre):
    centre.wait_until("28s")
    hosts.record_report(centre.pipeline, "box", "box", {}, centre.now)
    assert titles(centre, "31s") == [f"{name} at box is unreachable" for name in "abc"]


def test_a_host_is_not_blamed_for_the_server_s_own_absence(centre):
    centre.wake_at("8h")
    watch(centre, "8h 59s")
    assert centre.runs(runtime="headway collect") == []


def test_one_writer_cannot_keep_another_s_host_alive(centre):
    assert hosts.record_report(centre.pipeline, "box", "intruder", {}, centre.now) is False


def test_an_event_arrives_as_it_was_stored():
    story = Story().start("a", host="box", checks=["t"]).opens_call(input="ls").calls("ls", "x y", ok=False).spends(0.5)
    story.event("tool_finished", output_hash="own").asks(due_in_s=5).progresses(value=0).is_checked("t")
    for event in story.events():
        sent = json.loads(msgspec.json.encode(as_native(event, "box")))
        assert to_event(normalised(sent), Environment()) == event


def test_a_guests_run_is_still_a_guests_at_the_centre():
    [start] = Story().start("a", job="backup", versions={"contract": "forged"}).events()
    sent = as_native(as_guests(start, guest_name(7)), "box")
    assert (sent["host"], sent["job"], sent["versions"]) == ("local account 7", "local account 7: backup", {})


def test_a_collector_checks_on_its_host_and_holds_evidence_while_the_centre_is_away(tmp_path):
    (work := tmp_path / "work").mkdir()
    task = '[[task]]\nname = "t"\nmatch = {{ agent = "*" }}\nfolder = "{}"\nchecks = [{}]\n'
    argv = ["sh", "-c", 'test -z "$HEADWAY_TOKEN" -a -f report.md']
    (tmp_path / "host.toml").write_text(
        task.format(work, f'{{ name = "c", type = "command", argv = {json.dumps(argv)} }}')
    )
    (tmp_path / "centre.toml").write_text(task.format(tmp_path, '{ type = "file", path = "absent" }'))
    (work / "report.md").write_text("done")
    create = ["token", "create", "box", "--role", "writer", "--role", "verifier", "--data", tmp_path / "centre"]
    token = subprocess.run([sys.executable, "-m", "headway", *create], capture_output=True, text=True).stdout.strip()
    with Server(tmp_path / "centre", "--config", tmp_path / "centre.toml") as central:
        arguments = ("--server", central.url, "--name", "box", "--config", tmp_path / "host.toml")
        with Collector(tmp_path / "box", *arguments, env=os.environ | {"HEADWAY_TOKEN": token}) as collector:
            collector.send(Story("one").start("good").calls("write", "s3cret").claims_done().rows)
            until(lambda: central.verdicts() == {"good": "verified/checks_passed"})
            assert [(run["host"], len(run["checks"])) for run in central.runs()] == [("box", 1)]
            central.stop()
            collector.send(Story("two").start("looper").repeats(5).rows)
            until(lambda: "evidence waits here" in "".join(collector.get("sources")["problems"]))
            collector.stop(kill=True)
            central._arguments += ("--port", central.url.rpartition(":")[2])
            central.start()
            collector.start()
            until(lambda: central.verdicts().get("looper") == "stuck/loop")
            until(lambda: central.get("stats")["events"] == collector.get("stats")["events"])
            assert central.http.post("/api/v1/hosts/box", json={"terminals": {}}).status_code == 409
            assert central.http.post("/api/v1/hosts/box", content="[", headers=bearer(token)).status_code == 400
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.glob("*/headway.db*"))


def test_a_collector_reports_what_was_refused_and_sends_it_again_when_it_can(tmp_path):
    narrow = make_token(tmp_path / "centre", "box", "writer", sources=["cron"])
    wide = make_token(tmp_path / "centre", "box", "writer")

    def collecting(token):
        return Collector(tmp_path / "box", "--server", central.url, env=os.environ | {"HEADWAY_TOKEN": token})

    def problems():
        return "".join(collector.get("sources")["problems"])

    both = {"refused": "failed/failed", "allowed": "failed/failed"}
    with Server(tmp_path / "centre") as central:
        with collecting(narrow) as collector:
            collector.send(Story("one").start("refused").calls("ls", "a").fails().rows)
            collector.send([row | {"source": "cron"} for row in Story("two").start("allowed").fails().rows])
            until(lambda: central.verdicts() == {"allowed": "failed/failed"})
            until(lambda: "refused 3 events: the token of 'box' is not for the source" in problems())
        with collecting(narrow) as collector:
            until(lambda: "refused 3 events" in problems())
        with collecting(wide) as collector:
            until(lambda: central.verdicts() == both)
            assert problems() == ""


def test_a_collector_sends_everything_again_to_a_centre_that_has_lost_its_database(tmp_path):
    with Server(tmp_path / "centre") as central, Collector(tmp_path / "box", "--server", central.url) as collector:
        collector.send(Story().start("a").asks().rows)
        until(central.verdicts)
        central.stop()
        for path in central.data.glob("headway.db*"):
            path.unlink()
        central._arguments += ("--port", central.url.rpartition(":")[2])
        central.start()
        until(lambda: central.verdicts() == {"a": "waiting/needs_human"})
