"""Decide what a sender may add to the evidence: which kinds, as which sources, and for which runs."""

from collections.abc import Sequence
from typing import NamedTuple

from headway.auth.ownership import Ownership
from headway.auth.principals import ON_LOOPBACK, Principal, Principals
from headway.model import events as ev
from headway.model.parsing import quoted
from headway.storage.database import Database

NOT_A_VERIFIER = "only a verifier's check counts: send it with a token that has the role verifier"

SERVERS_OWN = frozenset({"headway", "headway/person", "headway/schedule", "headway/hosts"})
_WRAPPERS_OWN = frozenset({"headway/run", "headway/emit", "headway/probe"})


class Admission(NamedTuple):
    """Each cause stands under the index of its event."""

    events: Sequence[ev.Event]
    refused: dict[int, str]
    not_counted: dict[int, str]


class Sender(NamedTuple):
    caller: Principal
    among: Principals


class Authorizer:
    """Use it on the desk's thread."""

    def __init__(self, database: Database) -> None:
        self._ownership = Ownership(database)

    def admit(self, sender: Sender, events: Sequence[ev.Event], now: ev.Instant) -> Admission:
        uses = {(type(event), event.source) for event in events}
        objections = {use: cause for use in uses if (cause := _objection(sender, *use))}
        has_checks = any(kind is ev.OutcomeChecked for kind, _ in uses)
        if not (objections or has_checks or sender.among.are_several_writers):
            return Admission(events, {}, {})
        kept, refused, not_counted = dict[int, ev.Event](), {}, {}
        for index, event in enumerate(events):
            if cause := objections.get((type(event), event.source)):
                refused[index] = cause
            elif isinstance(event, ev.OutcomeChecked) and "verifier" not in sender.caller.roles:
                kept[index], not_counted[index] = _ignored(event), NOT_A_VERIFIER
            else:
                kept[index] = event
        if sender.among.are_several_writers:
            refused |= self._ownership.keep_own(sender.caller.name, kept, now)
        if has_checks and not not_counted:
            self._ownership.make_room_for_checks(kept, now)
        return Admission(list(kept.values()), refused, {i: cause for i, cause in not_counted.items() if i in kept})


def _objection(sender: Sender, kind: type[ev.Event], source: str) -> str | None:
    caller, is_check, name = sender.caller, kind is ev.OutcomeChecked, source.lower()
    if name in SERVERS_OWN:
        return f"only the server itself writes as {quoted(source)}"
    if not caller.may_use(source):
        return f"the token of {caller.name!r} is not for the source {quoted(source)}"
    if is_check:
        return None
    if "writer" not in caller.roles:
        return "a verifier sends only `outcome_checked`; the rest needs the role writer"
    if kind is ev.Dismissed and "operator" not in caller.roles and caller is not ON_LOOPBACK:
        return "only an operator can dismiss a run"
    if "verifier" in caller.roles:
        return None
    if kind is ev.ContractBound:
        return "a contract comes from the operator's configuration, not from a writer"
    # A run's own sources cannot check it, so a run that took a checker's name would silence that checker.
    is_a_checkers = source in sender.among.verifiers_sources and source not in caller.sources
    if is_a_checkers or (name.startswith("headway/") and name not in _WRAPPERS_OWN):
        return f"the source {quoted(source)} is kept for verifiers"
    return None


def _ignored(check: ev.OutcomeChecked) -> ev.CheckIgnored:
    return ev.CheckIgnored(check=check.check, **{name: getattr(check, name) for name in ev.Event.__struct_fields__})
