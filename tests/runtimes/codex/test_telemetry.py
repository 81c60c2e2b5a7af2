"""Telemetry gives way to a rollout, also where it does not name the root thread or comes first."""

import json

import pytest

import headway
from tests.otlp.telemetry import T0, Sink, attributes
from tests.runtimes.following import essentials


def usage_of(thread):
    fields = {"event.name": "codex.sse_event", "conversation.id": thread.id, "input_token_count": "100"}
    record = {"timeUnixNano": int(thread.at * 1e9), "attributes": attributes(fields)}
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def test_a_subagents_telemetry_adds_nothing_to_its_rollout(thread, tmp_path):
    child = thread.prompt().spawn("Noether").complete()
    (path := tmp_path / "otlp.jsonl").write_text(json.dumps(usage_of(child)))
    assert len(headway.check(path, now="last").runs) == 1
    both, alone = (headway.check(*paths, thread.sessions, now="last") for paths in ([path], []))
    assert essentials(both) == essentials(alone)


def test_a_thread_that_is_open_on_this_host_is_left_to_its_rollout_before_that_is_read(thread, home):
    assert Sink(usage_of(thread)).stored
    (locks := home / ".codex/thread-writer-locks").mkdir()
    (locks / f"{thread.id}.lock").touch()
    assert not Sink(usage_of(thread)).stored


@pytest.mark.parametrize(("sent_ago_s", "placed_ago_s"), [(2, 2), (3600, 5), (-60, 0)])
def test_a_record_is_placed_at_its_own_time_unless_its_clock_may_be_wrong(thread, sent_ago_s, placed_ago_s):
    thread.at = T0 - sent_ago_s
    stored = Sink().send(usage_of(thread), after=0).stored.values()
    assert {round(T0 - event.observed_at) for event in stored} == {placed_ago_s}
