"""The tables of `headway.toml`, apart from checks, probes and schedules."""

import os
import re
from typing import Annotated, Literal

from msgspec import Meta, field

from headway.config.checks import Argv, Check, Probe, is_manual
from headway.config.schedule import Schedule
from headway.config.values import BadValue, Duration, Label, Positive, Table, Text, first_duplicate, version_of

VARIABLE = re.compile(r"\$\{(\w+)\}")
MAX_DEFINITIONS = 24
"""Each check's hash goes in `Started.versions`, whose size is limited."""

Patterns = tuple[Text, ...]
Dollars = Annotated[float, Meta(ge=0, le=1e6)]


def expanded(text: str) -> str:
    """Expand each `${NAME}` from the environment, which keeps secrets out of the file. Raise ValueError if unset."""

    def value(match: re.Match[str]) -> str:
        if not (found := os.environ.get(match[1], "").strip()):
            raise ValueError(f"the environment variable {match[1]} is not set")
        return found

    return VARIABLE.sub(value, text)


def _require_http_scheme(text: str | None, key: str) -> None:
    if text and not text.lower().startswith(("http://", "https://", "${")):
        raise BadValue("this must begin with http:// or https://", key)


class Channel(Table, frozen=True, kw_only=True):
    name: Label | None = None
    url: Text | None = None  # An Apprise URL.
    webhook: Text | None = None
    secret: Text | None = None
    owners: tuple[Label, ...] = ()
    escalations_only: bool = False
    titles: bool = False

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.webhook):
            raise BadValue("give either `url`, an Apprise URL, or `webhook`")
        if self.secret and not self.webhook:
            raise BadValue("only a `webhook` is signed", "secret")
        if self.url and "://" not in self.url and "${" not in self.url:
            raise BadValue("an Apprise URL looks like slack://... or mailto://...", "url")
        _require_http_scheme(self.webhook, "webhook")

    @property
    def id(self) -> str:
        """The name that the channel is stored and shown under, since its address is often a secret."""
        if self.name:
            return self.name
        kind = "webhook" if self.webhook else (self.url or "").partition("://")[0]
        return f"{kind[:40]}-{version_of(self.url, self.webhook)[:4]}"

    def covers_owner(self, owner: str | None) -> bool:
        """Return whether the channel is sent the incidents of this owner."""
        return not self.owners or (owner or "").casefold() in map(str.casefold, self.owners)


class Alerts(Table, frozen=True, kw_only=True):
    escalate_after: Duration | None = None
    digest: Schedule | None = None
    ping: Text | None = None
    ping_every: Duration = 60.0
    link: Text | None = None  # The dashboard's URL, for the links in messages.

    def __post_init__(self) -> None:
        _require_http_scheme(self.ping, "ping")
        _require_http_scheme(self.link, "link")


class RecoveryPolicy(Table, frozen=True, kw_only=True):
    """The recoveries that a task allows, and their limits."""

    approve: tuple[Literal["nudge", "reopen"], ...] = ()  # The actions that are approved in advance.
    attempts: Annotated[int, Meta(ge=0, le=10)] = 1
    approve_within: Duration | None = None
    progress_within: Duration | None = None
    outcome_within: Duration = 24 * 3600.0
    cost_usd: Annotated[float, Meta(gt=0, le=1e10)] = 2.0
    safe_to_repeat: bool = False
    command: Argv = ()
    webhook: Text | None = None
    secret: Text | None = None
    inputs: dict[str, Check] = field(default_factory=dict)
    """By a wait's reason, a check that passes if the awaited input already exists."""

    def __post_init__(self) -> None:
        _require_http_scheme(self.webhook, "webhook")
        if self.command and self.webhook:
            raise BadValue("give either `command` or `webhook`")
        if self.command and not self.command[0].strip():
            raise BadValue("the program's name is empty", "command")
        if self.secret and not self.webhook:
            raise BadValue("only a `webhook` is signed", "secret")
        if self.approve and (self.command or self.webhook):
            raise BadValue("a `command` or `webhook` needs a person's approval each time", "approve")
        for reason, check in self.inputs.items():
            if is_manual(check):
                raise BadValue("this check cannot be a manual one", "inputs", reason)


DEFAULT_RECOVERY_POLICY = RecoveryPolicy()


class Match(Table, frozen=True, kw_only=True):
    """Selects runs. Each label that is given must match one of its patterns."""

    agent: Patterns = ()
    runtime: Patterns = ()
    project: Patterns = ()
    job: Patterns = ()
    task: Patterns = ()


class Task(Table, frozen=True, kw_only=True):
    name: Label
    match: Match = Match()
    folder: Text | None = None
    worktrees: bool = False
    owner: Label | None = None
    window: Duration | None = None
    window_steps: Positive | None = None
    infer_progress: bool = False
    unattended: bool = False
    spend_without_progress_usd: Annotated[float, Meta(gt=0, le=1e10)] | None = None
    spend_without_progress_tokens: Positive | None = None
    schedule: Schedule | None = None
    progress: Annotated[tuple[Probe, ...], Meta(max_length=MAX_DEFINITIONS)] = ()
    checks: Annotated[tuple[Check, ...], Meta(max_length=MAX_DEFINITIONS)] = ()
    hold_stop: bool = False
    recovery: RecoveryPolicy = DEFAULT_RECOVERY_POLICY

    def __post_init__(self) -> None:
        if self.folder and "**" in self.folder:
            raise BadValue("write one `*` for each level; a run below a matching folder matches too", "folder")
        if self.worktrees and (not self.folder or "*" in self.folder):
            raise BadValue("this needs a `folder` without `*` in the repository", "worktrees")
        for key in ("checks", "progress"):
            if twice := first_duplicate(definition.title for definition in getattr(self, key)):
                raise BadValue(f"two of these are called {twice[1]!r}; give each its own `name`", key, twice[0])

    @property
    def hash(self) -> str:
        return version_of(self)


class Price(Table, frozen=True, kw_only=True):
    """Dollars for a million tokens. Cached tokens cost the same as other input unless stated."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None

    @property
    def per_token(self) -> tuple[float, float, float, float]:
        read, write = (self.input if rate is None else rate for rate in (self.cache_read, self.cache_write))
        return self.input / 1e6, self.output / 1e6, read / 1e6, write / 1e6


class Config(Table, frozen=True, kw_only=True):
    retention_s: Duration = field(default=30 * 86400.0, name="retention")
    tasks: tuple[Task, ...] = field(default=(), name="task")
    prices: dict[str, Price] = field(default_factory=dict)
    channels: tuple[Channel, ...] = field(default=(), name="notify")
    alerts: Alerts = Alerts()
    recoveries_per_hour: Annotated[int, Meta(ge=0, le=10**6)] = 30
    trace_url: Text | None = None  # The URL of a trace in the user's own tracer, with `{trace_id}` in it.

    def __post_init__(self) -> None:
        _require_http_scheme(self.trace_url, "trace_url")
        if self.trace_url and "{trace_id}" not in self.trace_url:
            raise BadValue("write {trace_id} where the trace's id goes", "trace_url")
        if twice := first_duplicate(channel.id for channel in self.channels):
            raise BadValue("this channel is there twice; list all its `owners` once, or name each", "notify", twice[0])
        if twice := first_duplicate(task.name for task in self.tasks):
            raise BadValue(f"two tasks are called {twice[1]!r}", "task", twice[0], "name")

    @property
    def rates(self) -> dict[str, tuple[float, float, float, float]]:
        return {model.lower(): price.per_token for model, price in self.prices.items()}
