"""Every route, under what it needs: see `access`. A name in a path arrives still percent-encoded: see `guards`."""

from litestar.types import ControllerRouterHandler

from headway.web.access import ANYONE, APPROVE, LOG_IN, READ, SEND, TRIAGE, VERIFY, needs
from headway.web.api import health, hosts, incidents, ingest, login, recoveries, runs, verify
from headway.web.pages import PAGES, STATIC_FILES

ROUTES: list[ControllerRouterHandler] = [
    *needs(ANYONE, health.healthz, STATIC_FILES, login.login_page, login.log_in, login.log_out),
    *needs(SEND, ingest.add_events, ingest.export_traces, ingest.export_logs, ingest.export_metrics),
    *needs(SEND, hosts.hear_host),
    *needs(READ, runs.list_runs, runs.get_run, runs.stream_changes),
    *needs(READ, runs.get_operation, runs.get_timeline),
    *needs(READ, incidents.list_incidents, incidents.get_incident),
    *needs(READ, health.get_stats, health.get_sources, health.metrics),
    *needs(READ, *PAGES),
    *needs(TRIAGE, runs.dismiss_run, incidents.acknowledge, incidents.snooze, incidents.dismiss_incident),
    *needs(READ, recoveries.list_recoveries, recoveries.get_recovery),
    *needs(SEND, recoveries.fetch_mail, recoveries.confirm_letter),
    *needs(APPROVE, recoveries.approve, recoveries.reject),
    *needs(LOG_IN, login.make_link),
    *needs(VERIFY, verify.verify_run),
]
