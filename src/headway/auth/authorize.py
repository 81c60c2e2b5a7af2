"""Decide which events a sender may add: of which kinds, as which sources, and for which runs."""

from collections.abc import Sequence
from typing import NamedTuple

from headway.auth.guests import as_guests, is_guest, names_a_slot
from headway.auth.ownership import Ownership
from headway.auth.tokens import OWN_ACCOUNT, Principal, Principals
from headway.model import events as ev
from headway.model.parsing import quoted

NOT_A_VERIFIER = "only a verifier's check counts: send it with a token that has the role verifier"

SERVER_SOURCES = frozenset({"headway", "headway/person", "headway/schedule", "headway/hosts"})
_WRAPPER_SOURCES = frozenset({"headway/run", "headway/emit", "headway/probe"})


class Admission(NamedTuple):
    """The events to store, and why others were refused or do not count, by their index in the request."""

    events: Sequence[ev.Event]
    refused: dict[int, str]
    not_counted: dict[int, str]


class Sender(NamedTuple):
    principal: Principal
    principals: Principals


def admit(ownership: Ownership, sender: Sender, events: Sequence[ev.Event], now: ev.Instant) -> Admission:
    """Filter a sender's events, and record it as the owner of the runs that it is the first to name."""
    uses = {(type(event), event.source) for event in events}
    has_checks = any(kind is ev.OutcomeChecked for kind, _ in uses)
    # Until there is a second writer, every run belongs to the server's own account.
    has_owners = sender.principals.has_writer_tokens or is_guest(sender.principal.name) or ownership.has_guests
    if not (has_checks or has_owners or any(_refusal(sender, *use) for use in uses)):
        return Admission(events, {}, {})
    kept, refused, not_counted = _by_role(sender, events)
    if has_owners:
        refused |= ownership.enforce(sender.principal.name, kept, now)
    if has_checks and not not_counted:
        ownership.rename_resent_checks(kept, now)
    return Admission(list(kept.values()), refused, {i: cause for i, cause in not_counted.items() if i in kept})


def admit_by_role(sender: Sender, events: Sequence[ev.Event]) -> Admission:
    """Filter a sender's events as the server does, but for who owns each run, which only the database knows."""
    kept, refused, not_counted = _by_role(sender, events)
    return Admission(list(kept.values()), refused, not_counted)


def _by_role(sender: Sender, events: Sequence[ev.Event]) -> tuple[dict[int, ev.Event], dict[int, str], dict[int, str]]:
    """Return the events that are kept, and why others are refused or do not count, by index."""
    refusals = {use: _refusal(sender, *use) for use in {(type(event), event.source) for event in events}}
    kept, refused, not_counted = dict[int, ev.Event](), {}, {}
    from_guest = is_guest(sender.principal.name)
    for index, event in enumerate(events):
        if cause := refusals[type(event), event.source]:
            refused[index] = cause
        elif from_guest and names_a_slot(event):
            refused[index] = "an id that ends in @ and a time is kept for schedules"
        elif isinstance(event, ev.OutcomeChecked) and "verifier" not in sender.principal.roles:
            kept[index], not_counted[index] = _as_ignored(event), NOT_A_VERIFIER
        elif from_guest and isinstance(event, ev.Started):
            kept[index] = as_guests(event, sender.principal.name)
        else:
            kept[index] = event
    return kept, refused, not_counted


def _refusal(sender: Sender, kind: type[ev.Event], source: str) -> str | None:
    """Return why the sender may not send this kind of event as this source, or None if it may."""
    principal, is_check, name = sender.principal, kind is ev.OutcomeChecked, source.lower()
    if name in SERVER_SOURCES:
        return f"only the server itself writes as {quoted(source)}"
    if not principal.may_use(source):
        return f"the token of {principal.name!r} is not for the source {quoted(source)}"
    if is_check:
        return None
    if "writer" not in principal.roles:
        return "a verifier sends only `outcome_checked`; the rest needs the role writer"
    if kind is ev.Dismissed and "operator" not in principal.roles and principal is not OWN_ACCOUNT:
        return "only an operator can dismiss a run"
    if "verifier" in principal.roles:
        return None
    if kind is ev.ContractBound:
        return "a contract comes from the operator's configuration, not from a writer"
    # A run's own sources cannot check it, so a run that took a verifier's source would silence that verifier.
    is_a_verifiers = source in sender.principals.verifier_sources and source not in principal.sources
    if is_a_verifiers or (name.startswith("headway/") and name not in _WRAPPER_SOURCES):
        return f"the source {quoted(source)} is kept for verifiers"
    return None


def _as_ignored(check: ev.OutcomeChecked) -> ev.CheckIgnored:
    return ev.CheckIgnored(check=check.check, **{name: getattr(check, name) for name in ev.Event.__struct_fields__})
