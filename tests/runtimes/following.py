"""Follow logs as the server does: in pieces, across restarts, keeping every event."""

import msgspec

from headway.engine.order import same_event
from headway.engine.report import judge_all, report
from headway.runtimes.logs import Logs
from headway.runtimes.reader import File, ReadContext


class Follower:
    def __init__(self, folder, is_alive=lambda process: None):
        self.folder, self.is_alive = folder, is_alive
        self.events, self.problems = {}, []
        self.restart()

    def restart(self):
        self.intake = ReadContext(is_alive=lambda process: self.is_alive(process))
        self.logs = Logs(self.intake)

    def look(self, now):
        self.logs.add_named(File(self.folder, self.folder.name))
        for log in self.logs.by_key.values():
            log.read()
        self.unsettled = any([log.settle(now) for log in self.logs.by_key.values()])  # noqa: C419
        for event in self.intake.events:
            assert same_event(self.events.setdefault((event.operation, event.id), event), event)
        self.problems += self.intake.problems
        self.intake.events, self.intake.problems = [], []
        return report(judge_all(self.events.values(), now), now, self.intake.terminals)

    @property
    def evidence(self):
        return msgspec.json.encode(list(self.events.values())).decode()


def outline(report):
    """Each run's reason in the order of their starts, with `!` where it needs attention and `*` for a finding."""
    runs = sorted(report.runs, key=lambda run: (run.started_at, run.agent))
    return " ".join(run.reason + "*" * bool(run.findings) + "!" * run.attention for run in runs)


def essentials(report):
    return sorted((r.operation, r.run, r.agent, r.parent or "", r.reason, r.steps, r.tokens.input) for r in report.runs)
