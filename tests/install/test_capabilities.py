"""An installed plug-in gets the same treatment as a built-in runtime."""

import json

import pytest

from headway.client import home as client_home
from headway.doctor import examine
from headway.runtimes.claude_code import install
from tests.otlp.telemetry import T0, Sink, attributes, export, span


@pytest.fixture(autouse=True)
def plug_in(tmp_path, monkeypatch):
    info = tmp_path / "site/acme-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[headway.runtimes]\nacme = tests.install.acme_runtime:AcmeRuntime\n")
    monkeypatch.syspath_prepend(info.parent)


@pytest.mark.parametrize("protobuf", [False, True])
def test_its_logs_and_spans_reach_its_mapper(protobuf):
    record = {"timeUnixNano": T0 * 10**9, "attributes": attributes({"session.id": "s", "model": "m1"})}
    logs = {"resourceLogs": [{"scopeLogs": [{"scope": {"name": "acme"}, "logRecords": [record]}]}]}
    turn = span(1, 0, "invoke_agent", 1, {"session.id": "s"}, name="acme.turn")
    sink = Sink().send(logs, export(turn), logs, protobuf=protobuf)
    assert (sink.tally(), len(sink.stored)) == ([("m1", "no_check_declared", 0, 0)], 2)


def test_a_record_that_its_mapper_rejects_is_named():
    sink = Sink({"resourceLogs": [{"scopeLogs": [{"scope": {"name": "acme"}, "logRecords": [{}]}]}]})
    assert json.loads(sink.reply)["partialSuccess"]["errorMessage"] == "log record 1: it names no model"


def test_a_bug_in_its_mapper_costs_one_span():
    sink = Sink(export(span(1, 0, "invoke_agent", 1, name="acme.turn"), span(2, 0, "invoke_agent", 1)))
    assert json.loads(sink.reply)["partialSuccess"]["errorMessage"] == "span 1: its runtime's mapper raised KeyError"
    assert len(sink.tally()) == 1


def test_a_bug_in_its_diagnosis_is_a_finding(home, tmp_path, monkeypatch):
    (home / ".acme").mkdir()
    monkeypatch.setattr("tests.install.acme_runtime.AcmeRuntime.diagnose", lambda *_: 1 / 0)
    assert [each.status for each in examine(tmp_path, None, None) if each.subject == "acme"] == ["ok", "broken"]


def test_it_is_connected_alone_and_uninstalled_with_the_others(headway, home, tmp_path):
    client_home.key(str(data := tmp_path / "data"))
    assert "Acme Agent is connected" in headway("connect", "acme", "--yes", "--data", data).output
    assert ((home / ".acme/hooks").read_text(), install.is_connected()) == (str(data), False)
    headway("connect", "claude-code", "--yes")
    headway("uninstall", "--yes", "--delete-data")
    assert ((home / ".acme/hooks").exists(), install.is_connected(), data.exists()) == (False, False, False)


def test_doctor_shows_its_findings(home, tmp_path):
    (home / ".acme").mkdir()
    findings = [(each.status, each.mend) for each in examine(tmp_path, None, None) if each.subject == "acme"]
    assert findings == [("ok", None), ("blind", f"headway connect acme --data {tmp_path}")]


def test_the_service_inherits_every_runtimes_variables(headway, home, monkeypatch):
    names = ("ACME_HOME", "CODEX_HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_PROFILE", "OPENCLAW_HOME")
    for name in (*names, "UNRELATED"):
        monkeypatch.setenv(name, "x")
    headway("service", "install")
    unit = (home / ".config/systemd/user/headway.service").read_text()
    assert [name for name in (*names, "UNRELATED") if f'Environment="{name}=x"' in unit] == list(names)
