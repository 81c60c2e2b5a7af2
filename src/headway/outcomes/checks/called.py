"""Check that a run made a successful call of a tool, since a model can invent a tool's output."""

from headway.config.checks import CalledCheck
from headway.engine.run import RunState
from headway.model.events import ToolFinished, ToolStarted, is_hook
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, failed, passed
from headway.outcomes.matching import like
from headway.outcomes.workspace.parties import family

_BEST_LAST = (False, None, True)


def calls_of(run: RunState) -> dict[str, bool | None] | None:
    """Return, by tool, the best result of the run's and its subagents' calls. None if no source would report any."""
    results: dict[tuple[str, str], bool | None] = {}
    tools: dict[tuple[str, str], str] = {}
    for event in (entry.event for member in family(run) for entry in member.entries if not entry.rejected):
        if isinstance(event, ToolStarted | ToolFinished) and event.tool:
            tools.setdefault((event.run, event.call), event.tool)
        if isinstance(event, ToolFinished):
            # Of two reports of one call, a failure is believed.
            known = results.get(key := (event.run, event.call))
            results[key] = known if known is False or event.ok is None else event.ok
    sources = run.summary.own_sources
    may_hide_calls = run.summary.is_wrapped or (sources and all(map(is_hook, sources)))
    if may_hide_calls and not (results or run.has_receipt):
        return None
    ranked = sorted(results.items(), key=lambda item: _BEST_LAST.index(item[1]))
    return {tools.get(call, ""): ok for call, ok in ranked}


def check_called(check: CalledCheck, context: CheckContext) -> CheckReport:
    if (calls := context.inspection.calls if context.inspection else None) is None:
        raise CannotTellError("the run's tool calls are not reported")
    results = {ok for tool, ok in calls.items() if tool and like(tool, check.tool)}
    if True in results:
        return passed("the tool was called, and succeeded")
    if None in results or calls.get("", False) is not False:
        raise CannotTellError("a call was reported without its tool or its result")
    return failed("not_called", "every call of the tool failed" if results else "the tool was never called")
