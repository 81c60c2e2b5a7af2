"""A span that resumes a paused run can end its wait only if the receiver knows of the pause."""

from headway.model.events import WaitStarted
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage.queries import Filter, find_runs

RECALLED_AT_MOST = 2000


async def recall_pauses(monitor: Monitor) -> None:
    """One step at the desk, so that it is done before the first request's."""
    await monitor.at_desk(lambda: monitor.receiver.recall(open_pauses(monitor)))


def open_pauses(monitor: Monitor) -> list[WaitStarted]:
    now = clock.now()
    with monitor.database.transaction() as connection:
        wanted = (Filter(states=["waiting"], reason=reason) for reason in ("needs_human", "human_overdue"))
        paused = [run for each in wanted for run in find_runs(connection, each, now, RECALLED_AT_MOST).runs]
    runs = (monitor.desk.current(run.operation, run.run, now) for run in paused if "otlp" in run.versions.adapter)
    return [wait.event for run in runs if run for wait in run.summary.waits.values()]
