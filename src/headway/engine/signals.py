"""The five signals behind a verdict, each with the time of its latest evidence."""

from math import isfinite

from headway.engine.explain import blocker_name, counted, dollars, listing, state_text
from headway.engine.run import RunState
from headway.engine.spend import whole_sum
from headway.engine.summary import Summary
from headway.engine.waits import Edge
from headway.model.events import Instant, Progress
from headway.model.records import Signal, Signals
from headway.model.time import as_datetime, duration_text


def signals(run: RunState, edges: list[Edge]) -> Signals:
    summary = run.summary
    return Signals(_reachability(summary), _progress(summary), _waits(edges), _outcome(summary), _cost(summary))


def _signal(status: str, detail: str, at: Instant | None = None) -> Signal:
    return Signal(status, detail, as_datetime(at) if at is not None and isfinite(at) else None)


def _reachability(run: Summary) -> Signal:
    if run.contact_failed:
        return _signal("gone", f"{run.contact_failed.source} could not reach it", run.contact_failed.observed_at)
    if run.last_life is None:
        return _signal("none", "no sign of life")
    promise = run.started and run.started.heartbeat_s
    beat = f"a heartbeat is promised every {duration_text(promise)}" if promise else "no heartbeat is promised"
    return _signal("seen", f"last sign of life: {state_text(run.last_life.kind)}; {beat}", run.life_at)


def _progress(run: Summary) -> Signal:
    since = f"{counted(run.steps_since_progress, 'call')} since" + (", looping" if run.loop else "")
    if run.progress is None:
        status = "hidden" if run.hidden_calls else "none"
        return _signal(status, f"none in {counted(run.steps, 'call')}" if run.steps else "none yet")
    if isinstance(run.progress, Progress):
        value = "changed" if run.progress.value is None else f"reached {run.progress.value:g}"
        return _signal("declared", f"{run.progress.metric} {value}; {since}", run.progress_at)
    if run.infers_progress:
        return _signal("inferred", f"a call yielded something new; {since}", run.progress_at)
    return _signal("declared", "as its orchestrator states", run.progress_at)


def _waits(edges: list[Edge]) -> Signal:
    if not edges:
        return _signal("none", "no open wait")
    names = listing([blocker_name(edge) for edge in edges])
    return _signal("open", f"waits on {names}", min(edge.wait.since for edge in edges))


def _outcome(run: Summary) -> Signal:
    results = [check.event for check in run.independent_checks().values() if check.counts]
    if results:
        detail = listing([f"{result.check} {result.result}" for result in results])
        return _signal("checked", detail, max(result.observed_at for result in results))
    if run.ending:
        return _signal("ended", f"{state_text(run.ending.kind)}, with no check", run.ending.observed_at)
    if run.claim:
        return _signal("claimed", "claims to be done; not checked", run.claim.observed_at)
    return _signal("none", "no claim yet")


def _cost(run: Summary) -> Signal:
    spend = run.spend
    if spend.at is None:
        return _signal("none", "no usage reported")
    tokens = spend.input_tokens + spend.output_tokens + spend.cache_read_tokens + spend.cache_write_tokens
    if (usd := whole_sum(spend.usd, spend.unpriced)) is None:
        return _signal("unpriced", f"{counted(tokens, 'token')}; the price is unknown", spend.at)
    since = dollars(spend.usd_since_progress)
    return _signal("priced", f"{dollars(usd)} for {counted(tokens, 'token')}; {since} since progress", spend.at)
