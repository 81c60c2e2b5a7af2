"""Follow logs as the server does: in pieces, across restarts, keeping every event."""

import msgspec

from headway.engine.order import same_event
from headway.engine.report import judge_all, report
from headway.runtimes.api import Batch, Environment, File
from headway.runtimes.logs import Logs


def read_all(logs, now):
    found = Batch(problems=logs.take_problems())
    for batch in logs.read_to_end():
        found.extend(batch)
    for key in logs:
        found.extend(logs.settle(key, now))
    return found


class Follower:
    def __init__(self, folder, is_alive=lambda process: None):
        self.folder, self.is_alive = folder, is_alive
        self.events, self.problems = {}, []
        self.restart()

    def restart(self):
        self.logs = Logs(Environment(is_alive=lambda process: self.is_alive(process)))
        self.found = Batch()

    def look(self, now):
        self.logs.add_named(File(self.folder, self.folder.name))
        batch = read_all(self.logs, now)
        for event in batch.events:
            assert same_event(self.events.setdefault((event.operation, event.id), event), event)
        self.unsettled = batch.unsettled
        self.problems += batch.problems
        self.found.terminals |= batch.terminals
        self.found.folders |= batch.folders
        return report(judge_all(self.events.values(), now), now, self.found.terminals)

    @property
    def evidence(self):
        return msgspec.json.encode(list(self.events.values())).decode()


def outline(report):
    """Each run's reason in the order of their starts, with `!` where it needs attention and `*` for a finding."""
    runs = sorted(report.runs, key=lambda run: (run.started_at, run.agent))
    return " ".join(run.reason + "*" * bool(run.findings) + "!" * run.attention for run in runs)


def essentials(report):
    return sorted((r.operation, r.run, r.agent, r.parent or "", r.reason, r.steps, r.tokens.input) for r in report.runs)
