"""Runtimes that other packages add, installed as pip leaves them: a module, and a dist-info folder."""

import json
import os
import shutil
import sys
import textwrap
import time
import tomllib
from datetime import datetime
from itertools import product

import pytest

import headway
from headway.runtimes import registry
from tests import live
from tests.cli.command import EXAMPLES, verdicts
from tests.cli.command import headway as command
from tests.runtimes.following import Follower
from tests.story import EPOCH, Story

EXAMPLE = EXAMPLES / "runtime_plugin"
SAMPLE = EXAMPLE / "sample.jsonl"
OTHER_LOG = EXAMPLES / "verified.jsonl"
VERDICTS = {
    "fix-4f1c": "unverified/no_check_declared",
    "migrate-9a07": "stuck/loop",
    "release-52be": "waiting/needs_human",
    "report-c3d8": "failed/failed",
}
SIMPLE = """
    from headway.runtimes.jsonl import JsonlRuntime

    class Plugin(JsonlRuntime):
        name, glob = "simple", "~/.simple/*/events.log"

        def handle(self, record, run):
            getattr(run, record["do"])(**record.get("with", {}))
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    modules = []

    def install(source, module="plugin", points=None):
        site = tmp_path / f"site-{module}"
        (info := site / f"{module}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        lines = [f"{name} = {target}" for name, target in (points or {module: f"{module}:Plugin"}).items()]
        (info / "entry_points.txt").write_text("\n".join(["[headway.runtimes]", *lines]))
        (site / f"{module}.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(site)
        monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@pytest.fixture
def acme(install, home):
    """The example's usual folder, once it is installed."""
    points = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]["headway.runtimes"]
    install((EXAMPLE / "headway_acme.py").read_text(), "headway_acme", points)
    (folder := home / ".acme/logs").mkdir(parents=True)
    return folder


def write(path, *records, at=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        for number, record in enumerate(records):
            print(json.dumps({"timestamp": (at or time.time() - 30) + number / 100} | record), file=file)
    return path


def job(name, type, **fields):
    return {"acme": "2.4", "job": name, "type": type, "agent": "fixer", **fields}


def test_the_example_is_short_and_its_log_is_unknown_without_it():
    assert sum(len((EXAMPLE / name).read_text().splitlines()) for name in ("headway_acme.py", "pyproject.toml")) < 80
    assert "nothing in it is in a format" in headway.check(SAMPLE).problems[0].cause


def test_check_reads_the_several_runs_of_a_named_log(acme):
    assert verdicts(SAMPLE, "--now", "last") == verdicts("-", "--now", "last", input=SAMPLE.read_bytes()) == VERDICTS
    report = headway.check(EXAMPLE, now="last")
    [fix] = [run for run in report.runs if run.agent == "fixer"]
    assert (fix.runtime, fix.project, fix.steps, fix.tokens.output, report.problems) == ("acme", "shop", 2, 270, [])
    assert fix.cost_usd == pytest.approx(4700 * 3e-6 + 270 * 15e-6)


def test_check_with_no_path_finds_recent_logs(acme):
    write(acme / "today.jsonl", job("new", "job"), job("new", "question"))
    os.utime(write(acme / "old.jsonl", job("old", "job"), job("old", "question")), (0, 0))
    assert verdicts() == {"new": "waiting/needs_human"}


def test_serve_follows_a_log_and_a_restart_counts_nothing_twice(acme, tmp_path):
    usage = {"model": "unknown", "tokens_in": 10, "tokens_out": 1}
    log = write(acme / "today.jsonl", job("a", "job"), job("a", "model", request="1", **usage), job("a", "question"))
    with live.Server(tmp_path / "data") as server:
        live.until(lambda: server.verdicts() == {"a": "waiting/needs_human"})
        write(log, job("b", "job"), job("b", "crash", code="quota"))
        live.until(lambda: server.verdicts().get("b") == "failed/failed")
    write(log, job("a", "answer"), job("a", "model", request="2", **usage), job("a", "done"), at=time.time() - 1)
    with live.Server(tmp_path / "data") as server:
        live.until(lambda: server.verdicts()["a"] == "unverified/no_check_declared")
        assert server.runs(operation="a")[0]["tokens"]["input"] == 20


@pytest.mark.parametrize("restarting", [False, True], ids=["running", "restarting"])
def test_a_log_gives_the_same_events_line_by_line_and_when_it_is_replaced(acme, restarting):
    shutil.copy(SAMPLE, log := acme / "log.jsonl")
    whole, growing = Follower(log), Follower(log)
    whole.look(EPOCH)
    log.write_bytes(b"")
    for line in SAMPLE.read_bytes().splitlines(keepends=True):
        with log.open("ab") as file:
            file.write(line)
        if restarting:
            growing.restart()
        growing.look(EPOCH)
    shutil.copy(SAMPLE, acme / "new").replace(log)
    growing.look(EPOCH)
    assert growing.events == whole.events
    assert "database is locked" not in whole.evidence


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{broken", "not valid JSON"),
        ("[]", "expected a JSON object"),
        (job("x", "job"), "the acme plug-in raised KeyError: 'timestamp'"),
        (job("x", "job", timestamp="noon"), "'noon' is not a time"),
        (job("x", "call", timestamp=EPOCH), "raised KeyError at headway_acme.py:"),
        (job("fix-4f1c", "crash", timestamp=EPOCH, code=["no", "text"]), "got `array` - at `$.reason`"),
        (job("", "job", timestamp=EPOCH), "at `$.run`"),
    ],
    ids=["json", "array", "no time", "bad time", "missing key", "wrong type", "empty id"],
)
def test_a_bad_record_is_named_and_costs_no_other(acme, line, cause):
    first, rest = SAMPLE.read_text().split("\n", 1)
    (log := acme / "log.jsonl").write_text(
        "\n".join([first, line if isinstance(line, str) else json.dumps(line), rest])
    )
    [problem] = headway.check(log, now="last").problems
    assert (problem.line, cause in problem.cause) == (2, True), problem
    assert verdicts(log, "--now", "last") == VERDICTS


def test_an_exception_does_not_quote_the_log(install, home):
    install(SIMPLE.replace('getattr(run, record["do"])', 'int(record["do"])'))
    write(home / ".simple/a/events.log", {"do": "a private prompt"})
    assert [each.cause for each in headway.check().problems] == ["the simple plug-in raised ValueError at plugin.py:8"]


def test_by_default_each_file_that_matches_the_glob_is_one_run(install, home):
    install(SIMPLE)
    write(home / ".simple/a/events.log", {"do": "start"}, {"do": "claim_done"})
    # Headway's own format has these keys too.
    write(home / ".simple/b/events.log", {"do": "start", "id": 1, "kind": "x", "run": 1}, {"do": "fail"})
    write(home / ".simple/b/other.log", {"do": "start"})
    assert sorted(verdicts().values()) == ["failed/failed", "unverified/no_check_declared"]
    assert verdicts(home / ".simple") == verdicts()


def test_runs_of_one_operation_can_wait_on_each_other(install, home):
    install(
        SIMPLE
        + """
        def run_of(self, record):
            return record.get("by")

        def operation_of(self, record):
            return 7
        """
    )
    records = [
        record
        for run, other in ("ab", "ba")
        for record in ({"by": run, "do": "start"}, {"do": "wait", "with": {"blocker": other, "blocker_type": "agent"}})
    ]
    write(home / ".simple/a/events.log", *records, at=time.time() - 3600)
    assert {(run.operation, run.run, run.reason) for run in headway.check().runs} == {
        ("7", "a", "stale_cycle"),
        ("7", "b", "stale_cycle"),
    }


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import nowhere", "No module named 'nowhere'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("class Plugin: pass", "a runtime needs `name`"),
        (SIMPLE.replace("def handle", "def handel"), "abstract"),
        (SIMPLE.replace("name, glob", "name, pattern"), "glob"),
        (SIMPLE.replace('"simple"', '"codex"'), "another runtime is already named 'codex'"),
        (SIMPLE.replace('"simple"', '"headway"'), "cannot be a runtime's name"),
    ],
    ids=["import", "exit", "no runtime", "no handle", "no glob", "name taken", "name reserved"],
)
def test_a_plugin_that_cannot_be_loaded_is_named_and_stops_nothing(install, source, cause):
    install(source)
    report = headway.check(OTHER_LOG, now="last")
    [problem] = report.problems
    assert (problem.file, cause in problem.cause) == ("plugin:Plugin", True), problem
    assert [run.state for run in report.runs] == ["verified"]
    assert "plugin:Plugin" in command("doctor").stdout


@pytest.mark.parametrize("method", ["log_paths", "detect", "reader"])
def test_a_plugin_that_raises_loses_no_other_log(install, acme, home, method):
    install(f"{SIMPLE}\n        def {method}(self, *_):\n            return 1 / 0")
    write(home / ".simple/a/events.log", {"do": "start"})
    write(acme / "today.jsonl", job("a", "job"))
    report = headway.check()
    assert [each.cause for each in report.problems] == ["the simple plug-in raised ZeroDivisionError at plugin.py:11"]
    assert [run.run for run in report.runs] == ["a"]


def test_a_greedy_plugin_takes_no_log_from_another_runtimes_folder(install, acme):
    install(SIMPLE.replace("~/.simple/*/events.log", "~/**/*.jsonl"), "a_greedy_one")
    write(acme / "today.jsonl", job("a", "job"))
    assert [run.runtime for run in headway.check().runs] == ["acme"]


def test_without_the_built_in_runtimes_check_fails_instead_of_finding_all_quiet(monkeypatch):
    monkeypatch.setattr(registry, "_entry_points", lambda *_: [])
    result = command("check")
    assert (result.exit_code, "built-in runtimes are not registered" in result.stderr) == (2, True)
    assert "Nothing needs you" not in result.stdout


def test_a_check_among_a_plugins_logs_verifies_nothing(acme):
    Story().start("a", checks=["tests"]).claims_done().after("1s").is_checked("tests").write(acme / "a.jsonl")
    assert headway.check(now="last", since="100w").runs == []


def test_a_check_that_a_plugin_passes_on_from_its_log_verifies_nothing(install, home):
    install(f"""
        from pathlib import Path
        from headway.runtimes.native.reader import NativeRuntime

        class Plugin(NativeRuntime):
            name = "relay"

            def folders(self):
                return [Path({str(home)!r})]

            def log_paths(self, since):
                return self.folders()[0].glob("*.jsonl")
    """)
    Story().start("a", checks=["tests"]).claims_done().after("1s").is_checked("tests").write(home / "a.jsonl")
    report = headway.check(now="last", since="100w")
    assert [run.state == "verified" for run in report.runs] == [False]
    assert "is ignored" in report.problems[0].cause


DELIVERING = (
    SIMPLE
    + """
        tool_names = ("search",)

        def message_delivery(self):
            return self

        def describe(self, action, address):
            return f"The message goes to {address}."

        def command(self, action, address, message, idempotency_key):
            if address == "broken":
                raise RuntimeError(message)
            return ["sh", "-c", 'printf "%s\\\\n" "$@" >> ~/sent', "sh", action, address, message]
"""
)


def test_a_plug_in_delivers_messages_and_alerts_like_a_built_in_runtime(install, home):
    install(DELIVERING)

    def step(do, **arguments):
        return {"do": do, "with": arguments}

    routes = {"desk-1": "simple", "broken": "simple", "--url=elsewhere": "paste"}
    logs = {agent: home / f".simple/{number}/events.log" for number, agent in enumerate([*routes, "asks"])}
    for agent, log in logs.items():
        write(log, step("start", agent=agent), step("set_address", address=agent))
    with live.Server(home / "data") as server:
        live.until(lambda: len(server.verdicts()) == len(logs))
        for agent, call in product(routes, "abcdefgh"):
            write(logs[agent], step("tool_started", call=call, tool="search", input="invoices"), at=time.time())
            write(logs[agent], step("tool_finished", call=call, output="no match"), at=time.time())
        write(logs["asks"], step("wait", blocker="ana", blocker_type="human"), at=(asked_at := time.time()))

        def recoveries():
            return {each["agent"]: each for each in reversed(server.get("recoveries")["recoveries"])}

        live.until(lambda: {agent: each["way"]["via"] for agent, each in recoveries().items()} == routes)
        for agent in ("desk-1", "broken"):
            route = f"/api/v1/recoveries/{recoveries()[agent]['id']}/approve"
            assert server.http.post(route, headers=server.credential("operator")).status_code == 200
        live.until(lambda: [recoveries()[a]["state"] for a in ("desk-1", "broken")] == ["delivered", "ineffective"])
        assert (home / "sent").read_text().splitlines() == ["nudge", "desk-1", recoveries()["desk-1"]["message"]]
        assert 'a call of "search"' in recoveries()["desk-1"]["message"]
        assert "the simple plug-in raised RuntimeError" in recoveries()["broken"]["log"][-1]["note"]
        assert "address" not in server.runs(agent="desk-1")[0]["terminal"]
        [question] = live.until(lambda: [i for i in server.get("incidents")["incidents"] if i["title"] == "asks"])
        alert_at = datetime.fromisoformat(question["runs"][0]["alert_at"]).timestamp()
        assert alert_at - asked_at == pytest.approx(60, abs=1)


def test_a_plug_in_gets_a_receipt_by_reporting_its_commands_edits_and_replies(install, home):
    install(SIMPLE.replace('getattr(run, record["do"])', '__import__("operator").attrgetter(record["do"])(run)'))
    steps = [
        ("start", {"folder": "/srv/demo/shop"}),
        ("receipt.edit", {"paths": ["cart.py"]}),
        (
            "receipt.command",
            {"command": "cargo test", "output": "test result: FAILED. 2 passed; 1 failed", "exit_code": 101},
        ),
        ("receipt.reply", {"text": "All tests pass."}),
        ("claim_done", {}),
    ]
    write(log := home / ".simple/a/events.log", *({"do": name, "with": given} for name, given in steps))
    [run] = headway.check(log, now="last").runs
    assert (run.receipt.files_changed, run.receipt.tests, run.findings) == (1, "failed", ["claim_contradicted"])
