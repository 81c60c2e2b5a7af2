"""What a runtime may do besides having logs. It opts in by defining a protocol's members on its class.

Every command loads the runtimes' classes, so these methods should import what they need only when called.
"""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from msgspec import Struct

from headway.model.events import Instant
from headway.otlp.export import LogRecord, Span
from headway.runtimes.api import BatchBuilder
from headway.runtimes.coverage import Level

if TYPE_CHECKING:
    from headway.install.change import Change


class TelemetryMapper(Protocol):
    """Adds the events of a runtime's OTLP logs and spans to a batch. A subclass inherits the defaults.

    `received_at` is None when the telemetry is read from a file.
    """

    log_attributes: Collection[str]
    """The attributes that it reads. They are in a record's `fields`, under the same names."""
    span_attributes: Collection[str] = ()
    span_prefixes: tuple[str, ...] = ()
    """It gets the spans whose names start with one of these. Other spans are read as an agent framework's."""

    def owns(self, record: LogRecord) -> bool: ...

    def map_record(self, record: LogRecord, received_at: Instant | None) -> None:
        """Map a record that it owns. Raise ValueError to reject that record."""

    def map_span(self, span: Span, received_at: Instant | None) -> None:
        return

    def look_ahead(self, records: Sequence[LogRecord]) -> None:
        """See all of an export's records before any of them is mapped."""
        return


@runtime_checkable
class SendsTelemetry(Protocol):
    def telemetry_mapper(self, batch: BatchBuilder, followed: Container[str]) -> TelemetryMapper:
        """Return a new mapper. `followed` holds the operations whose own log Headway reads too."""


class HookInstaller(Protocol):
    """Plans changes to a runtime's settings, which the user confirms. It raises `InstallError` if it cannot."""

    def plan_connect(self, data: Path | None) -> "Change":
        """Plan to add the hooks. `data` is the data folder, if it is not the default."""

    def plan_disconnect(self) -> "Change": ...

    def data_folders(self) -> set[Path]:
        """Return the data folders that the installed hooks name."""


@runtime_checkable
class HasHooks(Protocol):
    """The runtime works with `headway connect`, `disconnect` and `uninstall`."""

    title: str
    """The runtime's name as its makers write it."""

    def hook_installer(self) -> HookInstaller: ...


@runtime_checkable
class HookFetchesMessages(Protocol):
    """The runtime's hook fetches recovery messages from the inbox, after a tool call and before a stop."""

    title: str
    hook_source: str
    """The `source` of the hook's events."""


class MessageDelivery(Protocol):
    """Builds the command with which the server gives a recovery message to the conversation at an address."""

    tool_names: Sequence[str]
    """The runtime's own tools. A message goes on a command line, so it names no tool that an agent made up."""

    def describe(self, action: str, address: str) -> str | None:
        """Return a sentence for the approver on what will be done, or None if this cannot be delivered."""

    def command(self, action: str, address: str, message: str, idempotency_key: str) -> Sequence[str]:
        """Return the program and its arguments. It is run once, without a shell."""


@runtime_checkable
class DeliversMessages(Protocol):
    def message_delivery(self) -> MessageDelivery: ...


class Finding(Struct, frozen=True):
    """One line of `headway doctor`."""

    subject: str
    status: Literal["ok", "absent", "limit", "blind", "broken"]
    """`absent` (not used) and `limit` (not seen) are normal. `blind` could be improved, and `broken` must be."""
    detail: str
    mend: str | None = None
    """The command that fixes it."""
    hooks_work: bool | None = None
    """In a finding about hooks: whether they report, or would if the runtime were used. Otherwise None."""
    lowers: dict[str, Level] = {}
    """The fields of the runtime's `Coverage` that have another level on this host because of it."""


@runtime_checkable
class HasDiagnosis(Protocol):
    def diagnose(self, last_seen: Mapping[str, datetime]) -> Iterable[Finding]:
        """Check the runtime's set-up. `last_seen` has the latest event's time for each source `<name>/...`."""


@runtime_checkable
class ReadsVariables(Protocol):
    variables: Sequence[str]
    """The environment variables that say where its logs are. `headway service install` passes them on."""
