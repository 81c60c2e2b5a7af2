"""What runs beside the desk."""

from headway.cluster.forwarder import Upstream, forwarding_to
from headway.cluster.hosts import watch_hosts
from headway.cluster.leader import contend_for_the_lead, follow_the_shared_clock, with_each_lead
from headway.notify.sender import hear_of_faults, ping_the_watcher, send_alerts, write_digests
from headway.outcomes.contracts import apply_contracts
from headway.recovery.worker import run_recoveries
from headway.server.monitor import Job, Monitor
from headway.server.pauses import recall_pauses
from headway.server.spool import drain_spool, drop_old_history
from headway.server.tail_loop import follow_logs, save_places

JOBS: list[Job] = [
    contend_for_the_lead,
    follow_the_shared_clock,
    recall_pauses,
    drain_spool,
    follow_logs,
    save_places,
    with_each_lead(apply_contracts, otherwise=apply_contracts),
    with_each_lead(drop_old_history),
    with_each_lead(send_alerts, otherwise=hear_of_faults),
    with_each_lead(run_recoveries),
    with_each_lead(watch_hosts),
    with_each_lead(write_digests),
    with_each_lead(ping_the_watcher),
]


def collecting_for(centre: Upstream) -> list[Job]:
    """A collector does what needs this host. Alerts and schedules are the central server's."""

    async def apply_own_contracts(monitor: Monitor) -> None:
        await apply_contracts(monitor, keeps_time=False)

    on_this_host = [recall_pauses, drain_spool, follow_logs, save_places, drop_old_history, run_recoveries]
    return [*on_this_host, apply_own_contracts, forwarding_to(centre)]
