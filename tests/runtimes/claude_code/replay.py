"""Put a captured session back on disk as it stood at one moment, and check it at that moment."""

import json
import os
from collections import deque
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import time_machine

import headway
from headway.client import home, spool
from headway.engine.report import judge_all, report
from headway.runtimes.api import Environment, File
from headway.runtimes.claude_code.hook import approval, handler
from headway.runtimes.logs import Logs
from headway.runtimes.native.fields import normalised
from headway.runtimes.native.reader import to_event
from tests.runtimes.following import read_all

END = "the end"


class Moment(NamedTuple):
    at: datetime
    lines: dict[str, int] | None
    """How much of each transcript was written; None for all of it."""
    statuses: dict[str, dict]
    alive: bool


def moments(capture):
    """By their marks: the cuts of a capture's timeline, and its end."""
    found, statuses, exited = {}, {}, set()
    for line in (capture / "timeline.ndjson").read_text(encoding="utf-8").splitlines():
        entry = json.loads(line)
        at, file = datetime.fromisoformat(entry["received_at"]), entry.get("file", "")
        if file.startswith("sessions/") and file.endswith(".json"):
            statuses = {name: status for name, status in statuses.items() if name != file}
            statuses |= {file: entry["content"]} if "content" in entry else {}
        elif entry.get("mark") == "exit":
            exited |= statuses.keys()
        elif "cut" in entry:
            found[entry["mark"]] = Moment(at, entry["cut"], statuses, bool(statuses.keys() - exited))
    return found | {END: Moment(at + timedelta(seconds=1), None, statuses, alive=False)}


def check_at(capture, mark, folder, *, with_status, later=timedelta(0)):
    """`later` lets time pass with nothing more written."""
    moment = moments(capture)[mark]
    for path in sorted((capture / "projects").rglob("*.json*")):
        name = path.relative_to(capture).as_posix()
        count = None if moment.lines is None or path.suffix == ".json" else moment.lines.get(name, 0)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]))
    if with_status:
        (folder / "sessions").mkdir(exist_ok=True)
        for name, status in moment.statuses.items():
            (folder / name).write_text(json.dumps(status))
    with time_machine.travel(moment.at + later, tick=False), patch("headway.reading.is_alive", lambda _: moment.alive):
        return headway.check(folder / "projects")


def outline(report):
    """Each run's reason in the order of their starts, with `!` where it needs attention."""
    runs = sorted(report.runs, key=lambda run: (run.started_at, run.agent))
    return " ".join(run.reason + "!" * run.attention for run in runs)


RECORDINGS = Path(__file__).parent / "recordings"


class Replay:
    """`hooks`: the hook runs. `status`: there are status files. `transcript`: a server follows the files."""

    def __init__(self, folder, monkeypatch, *, hooks=True, status=False, transcript=False):
        self.data, self.config = str(folder / "data"), folder / "claude"
        self.environment = Environment(key=home.key(self.data), is_alive=lambda process: True)
        self.events, self.marks = [], {}
        self.now = 1_700_000_000.0
        self._channels = SimpleNamespace(hooks=hooks, status=status, transcript=transcript)
        self._logs = Logs(self.environment)
        self._followed = set()
        self._monkeypatch = monkeypatch
        self._steps = deque()
        (self.config / "sessions").mkdir(parents=True)
        monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(self.config))
        # The process that watches a prompt runs in line, and the recording plays on while it sleeps.
        monkeypatch.setattr(handler, "run_detached", lambda job: job())
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now, sleep=self._sleep)
        monkeypatch.setattr(approval, "time", clock)

    def play(self, name, folder=RECORDINGS):
        return self.play_steps(map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines()))

    def play_steps(self, steps):
        self._steps += steps
        while self._steps:
            self._step(self._steps.popleft())
        return self

    def hook(self, event, **payload):
        payload = {"hook_event_name": event, "session_id": "s", "prompt_id": "p1", "cwd": "/srv/demo/shop", **payload}
        return self.play_steps([{"at": self.now + 1, "hook": payload}])

    def spooled(self):
        return [event for path in spool.files(self.data) for event in spool.read(path)]

    def runs(self, mark=None, later=0.0):
        now = (self.marks[mark] if mark else self.now) + later
        events = self.events + [to_event(normalised(event), self.environment) for event in self.spooled()]
        return sorted(report(judge_all(events, now), now, {}).runs, key=lambda run: run.started_at)

    def verdicts(self, mark=None, later=0.0):
        return [f"{run.state}/{run.reason}" for run in self.runs(mark, later)]

    def _sleep(self, seconds):
        until = self.now + seconds
        while self._steps and self._steps[0]["at"] <= until:
            self._step(self._steps.popleft())
        self.now = max(self.now, until)

    def _step(self, step):
        self.now = max(self.now, step["at"])
        if "mark" in step:
            self.marks[step["mark"]] = self.now
        elif "hook" in step and self._channels.hooks:
            self._monkeypatch.setenv("CLAUDE_CODE_ENTRYPOINT", step.get("entrypoint", "cli"))
            with time_machine.travel(self.now, tick=False):
                handler.handle(json.dumps(step["hook"]).encode(), self.data)
        elif "file" in step:
            self._write(self.config / step["file"], step)
        if self._channels.transcript:
            self._follow()

    def _write(self, path, step):
        path.parent.mkdir(parents=True, exist_ok=True)
        if "row" in step:
            with path.open("a") as file:
                print(json.dumps(step["row"]), file=file)
        elif step["whole"] is None:
            path.unlink(missing_ok=True)
        elif path.parent.name != "sessions":
            path.write_text(json.dumps(step["whole"]))
        elif self._channels.status:
            path.write_text(json.dumps(step["whole"] | {"pid": os.getpid()}))

    def _follow(self):
        for path in sorted(set(self.config.glob("projects/**/*.jsonl")) - self._followed):
            self._followed.add(path)
            self._logs.add_named(File(path, str(path)))
        self.events += read_all(self._logs, self.now).events
