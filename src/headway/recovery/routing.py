"""Choose the route by which a message reaches a run, and the limits that its task sets."""

import logging
import re
from collections.abc import Collection, Sequence
from math import floor
from typing import get_args

import sqlalchemy as sa

from headway.client import sdk
from headway.config import Config, Task
from headway.config.schema import DEFAULT_RECOVERY_POLICY, RecoveryPolicy
from headway.config.values import version_of
from headway.engine.run import RunState
from headway.model.events import CONTRACT, WRAPPER, Instant
from headway.outcomes.matching import task_for
from headway.recovery import repository
from headway.recovery.actions import PlannedAction
from headway.recovery.model import InboxVia, Limits, Recovery, Route
from headway.runtimes.api import Runtime
from headway.runtimes.capabilities import DeliversMessages, HookFetchesMessages
from headway.runtimes.registry import describe_error
from headway.storage.queries import Filter, find_runs

APPROVED_WITHIN_S = 3600.0
RETRY_APPROVED_WITHIN_S = 600.0  # Shorter, because `headway run` waits for the answer.
DELIVERED_WITHIN_S = 900.0
FETCHED_BY_A_WAITING_PROCESS_WITHIN_S = 35.0
MIN_PROGRESS_LIMIT_S = 60.0

_BUILT_IN = (*get_args(InboxVia), "command", "webhook", "paste")
_BY_HAND = Route("paste", "Headway has no way into this run. Approving records that you give it the message yourself.")
# An address goes on a command line, where it must not pass for an option or for shell syntax.
_SAFE_ADDRESS = re.compile(r"\w[\w.:@+=-]{0,305}", re.ASCII)


class Router:
    """Chooses among the task's own command or webhook, the SDK's inbox, and what the installed runtimes offer."""

    def __init__(self, runtimes: Sequence[Runtime]) -> None:
        self._hooks = {each.hook_source: each.title for each in runtimes if isinstance(each, HookFetchesMessages)}
        self.delivering = {
            each.name: each for each in runtimes if isinstance(each, DeliversMessages) and each.name not in _BUILT_IN
        }

    def route_for(
        self, connection: sa.Connection, plan: PlannedAction, task: Task | None, now: Instant, kept: Route | None = None
    ) -> Route:
        """Return the best route. `kept` is that of the stored recovery, if one is being reconsidered."""
        run, action, terms = plan.run, plan.action, terms_of(task)
        if action == "retry":
            return Route("wrapper", "`headway run`, which waits for this answer, runs the whole command once more.")
        if task and terms.command:
            does = "is run once, with the message on its standard input"
            version = version_of(terms.command, task.folder)
            return Route("command", f"The recovery `command` of the task {task.name} {does}.", version)
        if task and terms.webhook:
            does = f"The message is posted once to the recovery `webhook` of the task {task.name}."
            return Route("webhook", does, version_of(terms.webhook))
        if _is_collected(run):
            return _BY_HAND
        listening = frozenset() if run.summary.closed else run.summary.own_sources
        if sdk.SOURCE in listening:
            wakes = ", and wakes its wait" if plan.edge else ""
            return Route("inbox", f"The message goes into the run's SDK inbox{wakes}.")
        if title := next((title for source, title in self._hooks.items() if source in listening), None):
            if action == "nudge" and run.verdict.reason != "tool_overdue":
                return Route("hook", f"{title}'s hook gives the model the message after its next tool call.")
            if action == "reopen" and action in terms.approve and holds_its_stop(task, run):
                return Route("stop_hook", f"{title}'s hook refuses the stop, and gives the message as the reason.")
        return self._runtime_route(connection, plan, now, kept) or _BY_HAND

    def _runtime_route(
        self, connection: sa.Connection, plan: PlannedAction, now: Instant, kept: Route | None
    ) -> Route | None:
        summary = plan.run.summary
        if not (summary.started and (runtime := self.delivering.get(summary.started.runtime or ""))):
            return None
        name = runtime.name
        if not any(source.startswith(f"{name}/") for source in summary.own_sources):
            return None
        address = _address_of(connection, plan.run, name, now, kept.version if kept and kept.via == name else None)
        if not (address and _SAFE_ADDRESS.fullmatch(address)):
            return None
        try:
            description = runtime.message_delivery().describe(plan.action, address)
        except Exception as error:
            logging.warning(describe_error(runtime, error))
            return None
        return Route(name, str(description), address) if description else None

    def allowed_names(self, route: Route, task: Task | None) -> Collection[str] | None:
        """Return the names that a message may quote, or None for all. No agent's word may reach a command line."""
        if not (runtime := self.delivering.get(route.via)):
            return None
        configured = [*(check.title for check in task.checks), *task.recovery.inputs] if task else []
        return {*getattr(runtime.message_delivery(), "tool_names", ()), *configured}


def _address_of(connection: sa.Connection, run: RunState, runtime: str, now: Instant, kept: str | None) -> str | None:
    """Return a top-level run's address, unless a later run has taken it over, as after a reset.

    A terminal that an earlier release stored has no address until its log is read again. Until then the address in
    the recovery, `kept`, stands, and an equal resume command shows a takeover.
    """
    since = floor(run.summary.began_at)  # Stored times are rounded.
    recent = find_runs(connection, Filter(runtime=runtime, agent=run.agent, since=since), now, 1000).runs
    rivals = [each for each in recent if not each.parent and (not each.unattended or each.key == run.key)]
    if not (own := next((each.terminal for each in rivals if each.key == run.key), None)):
        return None
    stated = repository.addresses(connection, {each.operation for each in rivals})
    address = stated.get(run.operation) or (own.resume and kept)
    holders = [
        (each.started_at, each.key)
        for each in rivals
        if each.terminal and (stated.get(each.operation) == address or own.resume == (each.terminal.resume or ""))
    ]
    return address if address and max(holders)[1] == run.key else None


def task_of(config: Config, run: RunState) -> Task | None:
    """Return the run's task in the current configuration, so that removing an approval there takes effect at once."""
    if not (config.tasks and (started := run.summary.started)):
        return None
    if CONTRACT in (started.versions or {}):
        return next((task for task in config.tasks if task.name == started.task), None)
    return task_for(config.tasks, started, None)


def terms_of(task: Task | None) -> RecoveryPolicy:
    return task.recovery if task else DEFAULT_RECOVERY_POLICY


def may_repeat(task: Task | None, run: RunState) -> bool:
    is_wrapped_here = WRAPPER in run.summary.own_sources and not _is_collected(run)
    return bool(task and task.recovery.safe_to_repeat and (run.summary.ending or run.summary.claim) and is_wrapped_here)


def _is_collected(run: RunState) -> bool:
    """Return whether the run reports through a collector, which fetches no recoveries from this server."""
    return bool(run.summary.started and run.summary.started.host)


def holds_its_stop(task: Task | None, run: RunState) -> bool:
    """Return whether the run's stop waits for its checks. Under `headway run` they start only after the exit."""
    summary = run.summary
    is_top_level = summary.started is not None and not summary.started.parent
    return bool(task and task.hold_stop and is_top_level and not summary.closed and WRAPPER not in summary.own_sources)


def max_attempts(plan: PlannedAction, terms: RecoveryPolicy) -> int:
    return min(terms.attempts, 1) if plan.action == "retry" else terms.attempts


def limits_for(plan: PlannedAction, route: Route, terms: RecoveryPolicy) -> Limits:
    is_retry, is_awaited = plan.action == "retry", route.via in ("stop_hook", "wrapper")
    return Limits(
        approval_s=terms.approve_within or (RETRY_APPROVED_WITHIN_S if is_retry else APPROVED_WITHIN_S),
        delivery_s=FETCHED_BY_A_WAITING_PROCESS_WITHIN_S if is_awaited else DELIVERED_WITHIN_S,
        progress_s=terms.progress_within or max(2 * plan.run.summary.window_s, MIN_PROGRESS_LIMIT_S),
        outcome_s=terms.outcome_within,
        attempts=max_attempts(plan, terms),
        cost_usd=terms.cost_usd,
    )


def has_standing_approval(recovery: Recovery, terms: RecoveryPolicy) -> bool:
    """Return whether the task approves this in advance. That covers only messages that go straight to the agent."""
    return recovery.action in terms.approve and recovery.route.via not in ("wrapper", "command", "webhook", "paste")
