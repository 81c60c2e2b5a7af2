"""Routes for Headway's own health and metrics."""

from collections.abc import Iterator
from typing import NamedTuple

from litestar import Response, get
from litestar.di import NamedDependency
from prometheus_client import CONTENT_TYPE_LATEST, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily

from headway.model.time import as_datetime
from headway.model.verdicts import ENDED, TROUBLED
from headway.server.diagnostics import BlindPeriod, SourcesStatus
from headway.server.monitor import Monitor
from headway.storage import queries
from headway.storage.queries import Stats
from headway.web.access import is_owner
from headway.web.bodies import AnyRequest, http_error

_STATES = sorted({"working", "waiting", *ENDED, *TROUBLED})


@get("/healthz", summary="Check health: 200 while the database can be written, else 503")
async def healthz(monitor: NamedDependency[Monitor]) -> dict[str, str]:
    if monitor.store_fault:
        raise http_error(503, f"cannot write to the database: {monitor.store_fault}")
    return {"status": "ok"}


@get("/api/v1/stats", summary="Count events, runs by state, and operations not yet judged")
async def get_stats(monitor: NamedDependency[Monitor]) -> Stats:
    return await monitor.query(queries.stats)


@get("/api/v1/sources", summary="List the sources of evidence, and the input that could not be read")
async def get_sources(request: AnyRequest, monitor: NamedDependency[Monitor]) -> SourcesStatus:
    seen, blind = await monitor.pipeline.call(lambda each, _: (dict(each.downtime.sources), each.downtime.blind[-10:]))
    return SourcesStatus(
        started_at=as_datetime(monitor.started_at),
        channels={source: as_datetime(at) for source, at in sorted(seen.items())},
        blind=[BlindPeriod(as_datetime(gap.observed_at), gap.elapsed_s or 0.0) for gap in blind],
        problems=monitor.diagnostics.messages(),
        skipped=monitor.diagnostics.skipped,
        tasks=[task.name for task in monitor.config.tasks],
        stands_alone=not (monitor.is_collector or monitor.database.is_shared),
        warnings=monitor.diagnostics.warnings,
        options=monitor.options if await is_owner(request) else None,
    )


class _Collector(NamedTuple):
    stats: Stats

    def collect(self) -> Iterator[Metric]:
        stats = self.stats
        runs = GaugeMetricFamily("headway_runs", "Stored runs, by state.", labels=["state"])
        for state in _STATES:
            runs.add_metric([state], stats.runs.get(state, 0))
        yield runs
        yield GaugeMetricFamily("headway_runs_needing_attention", "Runs that need a person.", stats.attention)
        yield GaugeMetricFamily("headway_events", "Stored events.", stats.events)
        yield GaugeMetricFamily("headway_unjudged_operations", "Operations not yet judged.", stats.unjudged)
        yield from ProcessCollector(registry=None).collect()


@get("/metrics", summary="Get Prometheus metrics", media_type="text/plain")
async def metrics(monitor: NamedDependency[Monitor]) -> Response[bytes]:
    body = generate_latest(_Collector(await monitor.query(queries.stats)))
    return Response(body, media_type=CONTENT_TYPE_LATEST.partition("; charset")[0])
