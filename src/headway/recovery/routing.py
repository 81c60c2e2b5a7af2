"""How a message can reach a run, and under which terms."""

import re
from collections.abc import Collection
from math import floor

import sqlalchemy as sa

from headway.client import sdk
from headway.config import Config, Task
from headway.config.schema import NO_TERMS, Terms
from headway.config.values import version_of
from headway.engine.run import RunState
from headway.model.events import CONTRACT, WRAPPER, Instant
from headway.outcomes.matching import task_for
from headway.recovery.actions import Remedy
from headway.recovery.model import Action, Limits, Way
from headway.runtimes.claude_code.hook import reporter
from headway.runtimes.openclaw import RUNTIME as OPENCLAW
from headway.runtimes.openclaw import SOURCE as OPENCLAW_SOURCE
from headway.storage.queries import Filter, find_runs

APPROVED_WITHIN_S = 3600.0
# The wrapper waits all this while.
RETRY_APPROVED_WITHIN_S = 600.0
DELIVERED_WITHIN_S = 900.0
TAKEN_BY_A_WAITING_PROCESS_WITHIN_S = 35.0
PROGRESS_IS_GIVEN_AT_LEAST_S = 60.0

_BY_HAND = Way("paste", "Headway has no way into this run. Approving records that you give it the message yourself.")
_OPENCLAW_SESSION = re.compile(r"openclaw tui --session (agent:[\w.:@+=-]{1,300})", re.ASCII)
_OPENCLAW_TOOLS = (
    "apply_patch browser cron edit exec message process read sessions_history sessions_list sessions_send"
    " sessions_spawn subagents web_fetch web_search write"
)


def task_of(config: Config, run: RunState) -> Task | None:
    """As the configuration is now, so that taking an approval out of it takes effect at once."""
    if not (config.tasks and (started := run.summary.started)):
        return None
    if CONTRACT in (started.versions or {}):
        return next((task for task in config.tasks if task.name == started.task), None)
    return task_for(config.tasks, started, None)


def terms_of(task: Task | None) -> Terms:
    return task.recovery if task else NO_TERMS


def may_repeat(task: Task | None, run: RunState) -> bool:
    is_wrapped_here = WRAPPER in run.summary.own_sources and not _is_collected(run)
    return bool(task and task.recovery.safe_to_repeat and (run.summary.ending or run.summary.claim) and is_wrapped_here)


def _is_collected(run: RunState) -> bool:
    """Its agent talks to a collector, which takes no recoveries from this server."""
    return bool(run.summary.started and run.summary.started.host)


def holds_its_stop(task: Task | None, run: RunState) -> bool:
    """A wrapper checks only once its command has exited, so a stop inside it has nothing to wait for."""
    summary = run.summary
    is_lead = summary.started is not None and not summary.started.parent
    return bool(task and task.hold_stop and is_lead and not summary.closed and WRAPPER not in summary.own_sources)


def way_for(connection: sa.Connection, remedy: Remedy, task: Task | None, now: Instant) -> Way:
    run, action, terms = remedy.run, remedy.action, terms_of(task)
    sources, is_closed = run.summary.own_sources, run.summary.closed is not None
    if action == "retry":
        return Way("wrapper", "`headway run`, which waits for this answer, runs the whole command once more.")
    if task and terms.command:
        does = f"The recovery `command` of the task {task.name} is run once, with the message on its standard input."
        return Way("command", does, version_of(terms.command, task.folder))
    if task and terms.webhook:
        does = f"The message is posted once to the recovery `webhook` of the task {task.name}."
        return Way("webhook", does, version_of(terms.webhook))
    if _is_collected(run):
        return _BY_HAND
    if sdk.SOURCE in sources and not is_closed:
        wakes = ", and wakes its wait" if remedy.edge else ""
        return Way("inbox", f"The message goes into the run's SDK inbox{wakes}.")
    if reporter.SOURCE in sources and not is_closed:
        if action == "nudge" and run.verdict.reason != "tool_overdue":
            return Way("hook", "Claude Code's hook gives the model the message after its next tool call.")
        if action == "reopen" and action in terms.approve and holds_its_stop(task, run):
            return Way("stop_hook", "Claude Code's hook refuses the stop, and gives the message as the reason.")
    if key := openclaw_session(connection, run, now):
        return Way("openclaw", f"`openclaw gateway call {openclaw_method(action)}` sends the message to {key}.", key)
    return _BY_HAND


def openclaw_method(action: Action) -> str:
    """A nudge steers the turn that is under way. The others begin one."""
    return "chat.send" if action == "nudge" else "sessions.send"


def openclaw_session(connection: sa.Connection, run: RunState, now: Instant) -> str | None:
    """A key is a name, which a later task or a reset takes over. It is returned only while it means this run."""
    started = run.summary.started
    if OPENCLAW_SOURCE not in run.summary.own_sources or not started or started.parent:
        return None
    since = floor(run.summary.began_at)  # Stored times are rounded.
    lately = find_runs(connection, Filter(runtime=OPENCLAW, agent=run.agent, since=since), now, 1000)
    keyed = [
        (each.started_at, (each.operation, each.run), found[1])
        for each in lately.runs
        if not each.parent and each.terminal and (found := _OPENCLAW_SESSION.fullmatch(each.terminal.resume or ""))
        if not each.unattended or (each.operation, each.run) == run.key
    ]
    key = next((key for _, name, key in keyed if name == run.key), None)
    return key if key and max(each for each in keyed if each[2] == key)[1] == run.key else None


def names_allowed(way: Way, task: Task | None) -> Collection[str] | None:
    """OpenClaw takes its message on a command line, where no word of an agent's own choosing may go."""
    if way.via != "openclaw":
        return None
    checks, reasons = ([check.title for check in task.checks], task.recovery.inputs) if task else ((), ())
    return {*_OPENCLAW_TOOLS.split(), *checks, *reasons}


def limits_for(remedy: Remedy, way: Way, terms: Terms) -> Limits:
    is_retry, is_awaited = remedy.action == "retry", way.via in ("stop_hook", "wrapper")
    return Limits(
        approval_s=terms.approve_within or (RETRY_APPROVED_WITHIN_S if is_retry else APPROVED_WITHIN_S),
        delivery_s=TAKEN_BY_A_WAITING_PROCESS_WITHIN_S if is_awaited else DELIVERED_WITHIN_S,
        progress_s=terms.progress_within or max(2 * remedy.run.summary.window_s, PROGRESS_IS_GIVEN_AT_LEAST_S),
        outcome_s=terms.outcome_within,
        attempts=min(terms.attempts, 1) if is_retry else terms.attempts,
        cost_usd=terms.cost_usd,
    )


def stands_approved(action: Action, way: Way, terms: Terms) -> bool:
    return action in terms.approve and way.via in ("hook", "stop_hook", "inbox", "openclaw")
