"""The definitions of outcome checks and progress probes. `headway.outcomes` runs them."""

import re
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from msgspec import Meta, field

from headway.config.values import BadValue, Duration, Label, Positive, Table, Text, version_of

Argv = Annotated[tuple[str, ...], Meta(extra={"no_shorthand": 'write a list such as ["pytest", "-q"], or use `shell`'})]
Better = Literal["higher", "lower"]


class Definition(Table, frozen=True, kw_only=True, tag_field="type"):
    default_timeout_s: ClassVar[float] = 30.0

    name: Label | None = None
    timeout: Duration | None = None

    @property
    def title(self) -> str:
        return self.name or str(self.__struct_config__.tag)

    @property
    def timeout_s(self) -> float:
        return self.timeout or self.default_timeout_s

    @property
    def hash(self) -> str:
        return version_of(self)


class BaseCheck(Definition, frozen=True, kw_only=True):
    retry_for: Duration | None = None


class FileCheck(BaseCheck, frozen=True, kw_only=True, tag="file"):
    path: Text
    changed: bool = True
    allow_empty: bool = False
    contains: tuple[Text, ...] = ()
    sha256: str | None = None
    valid_json: bool = False

    def __post_init__(self) -> None:
        if self.sha256 is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", self.sha256):
            raise BadValue("a SHA-256 hash is 64 hexadecimal digits", "sha256")


class CommandCheck(BaseCheck, frozen=True, kw_only=True, tag="command"):
    default_timeout_s = 300.0

    argv: Argv = ()
    shell: Text | None = None
    contains: tuple[Text, ...] = ()

    def __post_init__(self) -> None:
        _require_one_command(self.argv, self.shell)


class HttpCheck(BaseCheck, frozen=True, kw_only=True, tag="http"):
    url: Text
    headers: dict[str, str] = field(default_factory=dict)
    status: tuple[Annotated[int, Meta(ge=100, le=599)], ...] = ()
    contains: tuple[Text, ...] = ()
    json: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_url(self.url)


class SitemapCheck(BaseCheck, frozen=True, kw_only=True, tag="sitemap"):
    url: Text
    lists: Text
    headers: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_url(self.url)
        require_url(self.lists, "lists")


class GitCheck(BaseCheck, frozen=True, kw_only=True, tag="git"):
    new_commit: bool = True
    clean: bool = False
    pushed: bool = False

    def __post_init__(self) -> None:
        if not (self.new_commit or self.clean or self.pushed):
            raise BadValue("this checks nothing; set `new_commit`, `clean` or `pushed` to true")


class JunitCheck(BaseCheck, frozen=True, kw_only=True, tag="junit"):
    path: Text
    changed: bool = True
    min_tests: Positive = 1


class CalledCheck(BaseCheck, frozen=True, kw_only=True, tag="called"):
    tool: Text


class JudgmentCheck(BaseCheck, frozen=True, kw_only=True, tag="judgment"):
    """A judgment against a rubric: by a command if there is one, and otherwise by a person."""

    default_timeout_s = 300.0

    rubric: Label
    argv: Argv = ()
    shell: Text | None = None
    max_uncertainty: Annotated[float, Meta(ge=0, le=1)] | None = None

    def __post_init__(self) -> None:
        if self.argv or self.shell:
            _require_one_command(self.argv, self.shell)


Check = FileCheck | CommandCheck | HttpCheck | SitemapCheck | GitCheck | JunitCheck | CalledCheck | JudgmentCheck


class BaseProbe(Definition, frozen=True, kw_only=True):
    every: Duration | None = None


class CommitsProbe(BaseProbe, frozen=True, kw_only=True, tag="git_commits"):
    pass


class TreeProbe(BaseProbe, frozen=True, kw_only=True, tag="git_tree"):
    pass


class FileProbe(BaseProbe, frozen=True, kw_only=True, tag="file"):
    path: Text


class JunitProbe(BaseProbe, frozen=True, kw_only=True, tag="junit"):
    path: Text


class CommandProbe(BaseProbe, frozen=True, kw_only=True, tag="command"):
    argv: Argv = ()
    shell: Text | None = None
    better: Better = "higher"

    def __post_init__(self) -> None:
        _require_one_command(self.argv, self.shell)


class HttpProbe(BaseProbe, frozen=True, kw_only=True, tag="http"):
    url: Text
    headers: dict[str, str] = field(default_factory=dict)
    json: Text | None = None
    better: Better = "higher"

    def __post_init__(self) -> None:
        require_url(self.url)


class MilestonesProbe(BaseProbe, frozen=True, kw_only=True, tag="milestones"):
    steps: Annotated[tuple[Check, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        for index, step in enumerate(self.steps):
            if is_manual(step):
                raise BadValue("a milestone cannot wait for a person; make it one of `checks`", "steps", index)
            if isinstance(step, CalledCheck):
                raise BadValue("a milestone cannot be a call; make it one of `checks`", "steps", index)


Probe = CommitsProbe | TreeProbe | FileProbe | JunitProbe | CommandProbe | HttpProbe | MilestonesProbe


def is_manual(check: Check) -> bool:
    return isinstance(check, JudgmentCheck) and not runs_a_command(check)


def runs_a_command(definition: Check | Probe) -> bool:
    if isinstance(definition, MilestonesProbe):
        return any(map(runs_a_command, definition.steps))
    return bool(getattr(definition, "argv", None) or getattr(definition, "shell", None))


def require_url(url: str, key: str = "url") -> None:
    if url.startswith("${"):
        return
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise BadValue(f"this is not a URL: {error}", key) from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise BadValue("a URL begins with http:// or https:// and a host", key)


def _require_one_command(argv: tuple[str, ...], shell: str | None) -> None:
    if bool(argv and argv[0].strip()) == bool(shell and shell.strip()):
        raise BadValue('give either `argv`, such as ["pytest", "-q"], or `shell`, such as "make test"')
