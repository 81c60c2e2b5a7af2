"""Tell what happened to some runs, in order, and ask what Headway makes of it at any time.

story.at("0s").start("parent").waits_on("child")
story.at("1m").start("child").claims_done()
assert story.verdict("parent", at="7m") == "stuck/blocker_ended"
"""

import json
from datetime import UTC, datetime
from itertools import count

from headway.engine.report import judge_all, report
from headway.model.parsing import duration
from headway.runtimes.api import Environment
from headway.runtimes.native.fields import normalised
from headway.runtimes.native.reader import to_event

EPOCH = datetime(2026, 7, 24, 18, tzinfo=UTC).timestamp()


def seconds(offset):
    """An offset from the story's beginning, such as "1m 30s" or 90."""
    if isinstance(offset, str):
        return 0.0 if offset == "0s" else duration(offset)
    return float(offset)


def time_at(offset):
    return datetime.fromtimestamp(EPOCH + seconds(offset), UTC).isoformat()


def verdict_of(record):
    return f"{record.state}/{record.reason}"


class Story:
    """Each step is a native event of the run that was named last. Keyword arguments become its fields."""

    def __init__(self, operation="op"):
        self.rows = []
        self._operation = operation
        self._offset = 0.0
        self._run = None
        self._ids = count(1)

    def at(self, offset):
        self._offset = seconds(offset)
        return self

    def after(self, offset):
        return self.at(self._offset + seconds(offset))

    def run(self, name):
        self._run = name
        return self

    def event(self, kind, run=None, **fields):
        self._run = run or self._run
        row = {"id": f"e{next(self._ids):05}", "operation": self._operation, "run": self._run, "source": self._run}
        self.rows.append(row | {"kind": kind, "observed_at": time_at(self._offset)} | fields)
        return self

    @property
    def last_id(self):
        return self.rows[-1]["id"]

    def start(self, run, **fields):
        return self.event("started", run, **fields)

    def beats(self, run=None, *, until=None, every="30s"):
        self.event("heartbeat", run)
        while until is not None and self._offset + seconds(every) <= seconds(until):
            self.after(every).event("heartbeat")
        return self

    def opens_call(self, call="call", tool="shell", **fields):
        return self.event("tool_started", call=call, tool=tool, **fields)

    def calls(self, input, output, *, tool="shell", ok=True, **fields):
        return self.event("tool_finished", tool=tool, ok=ok, input=input, output=output, **fields)

    def repeats(self, times, input="search invoices", output="no match", *, every="5s", **fields):
        for _ in range(times):
            self.after(every).calls(input, output, **fields)
        return self

    def progresses(self, artifact_hash=None, metric="work", **fields):
        return self.event("progress", metric=metric, artifact_hash=artifact_hash, **fields)

    def spends(self, cost_usd=None, **fields):
        return self.event("usage", cost_usd=cost_usd, **fields)

    def waits_on(self, blocker, blocker_type="agent", **fields):
        return self.event("wait_started", blocker=blocker, blocker_type=blocker_type, **{"wait": blocker} | fields)

    def asks(self, person="you", **fields):
        return self.waits_on(person, "human", **fields)

    def stops_waiting(self, wait):
        return self.event("wait_ended", wait=wait)

    def claims_done(self, run=None, **fields):
        return self.event("claimed_done", run, **fields)

    def fails(self, run=None, **fields):
        return self.event("failed", run, **fields)

    def is_checked(self, check, result="passed", *, source="checker", **fields):
        return self.event("outcome_checked", check=check, result=result, source=source, **fields)

    def events(self):
        environment = Environment()
        return [to_event(normalised(row), environment) for row in self.rows]

    def report(self, at=None):
        """As of an offset, or of the latest step."""
        now = EPOCH + (self._offset if at is None else seconds(at))
        return report(judge_all(self.events(), now), now, {})

    def record(self, run, at=None):
        (found,) = [record for record in self.report(at).runs if record.run == run]
        return found

    def verdict(self, run, at=None):
        return verdict_of(self.record(run, at))

    def needing_attention(self, at=None):
        return sorted(record.run for record in self.report(at).runs if record.attention)

    def write(self, path):
        path.write_text("".join(json.dumps(row) + "\n" for row in self.rows))
        return path
