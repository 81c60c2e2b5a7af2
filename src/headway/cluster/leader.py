"""Some jobs must not run twice. Among replicas the one that holds the lead runs them; a lone server always does."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import wraps

from headway.server import clock
from headway.server.monitor import Job, Monitor
from headway.storage import replicas

LOOK_EVERY_S = 1.0


async def contend_for_the_lead(monitor: Monitor) -> None:
    if not monitor.database.is_shared:
        return
    lead, thread = replicas.LeaderLock(monitor.database), ThreadPoolExecutor(1, "lead")
    try:
        while True:
            _set_lead(monitor, await asyncio.wrap_future(thread.submit(lead.hold)))
            await asyncio.sleep(LOOK_EVERY_S)
    finally:
        _set_lead(monitor, False)
        thread.submit(lead.release)
        thread.shutdown(wait=False)


def _set_lead(monitor: Monitor, leads: bool) -> None:
    if leads != monitor.desk.leads:
        monitor.desk.leads = leads
        changed, monitor.lead_changed = monitor.lead_changed, asyncio.Event()
        changed.set()


async def follow_the_shared_clock(monitor: Monitor) -> None:
    while monitor.database.is_shared:
        await asyncio.sleep(10)
        clock.follow(*await monitor.query(replicas.read_clock))


def with_each_lead(job: Job, otherwise: Job | None = None) -> Job:
    """Run `job` while this server leads, and `otherwise` while it does not."""

    @wraps(job)
    async def run(monitor: Monitor) -> None:
        while True:
            changed, work = monitor.lead_changed, job if monitor.desk.leads else otherwise
            if work is None:
                await changed.wait()
                continue
            working, waiting = asyncio.create_task(work(monitor)), asyncio.create_task(changed.wait())
            try:
                await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
            finally:
                waiting.cancel()
                working.cancel()
                with suppress(asyncio.CancelledError):
                    await working
            if not changed.is_set():
                return

    return run
