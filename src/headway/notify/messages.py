"""Write alerts and digests. Names and reasons come from agents, so they are escaped to stay plain text."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, json
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from headway.engine.explain import counted, state_text
from headway.incidents.model import Incident
from headway.model.period_report import PeriodReport
from headway.model.time import duration_text
from headway.model.verdicts import RESTS_ON_SILENCE
from headway.recovery.model import Recovery
from headway.reporting import wording

LINES_LISTED = 15
MAX_TEXT = 600
MAX_RECORDS_BYTES = 40_000
MEMBERS_LISTED = 20

# Chat services differ in what they take for markup or a mention, and none offers one way to escape it all.
_LOOKALIKES = str.maketrans("@<>*`~[]|\\#", "＠‹›∗ˋ∼［］ǀ∖＃")  # noqa: RUF001
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_PREFIXES = {"escalated": "Overdue: ", "reminder": "Still open: ", "resolved": "Resolved: "}
_BY_IMPORTANCE = ("resolved", "recovery", "escalated", "reminder", "opened")
_STATES = {
    "stuck": "is stuck",
    "unreachable": "is unreachable",
    "false_success": "claimed a success that its checks deny",
    "failed": "failed",
    "missed": "missed its slot",
}
_REASONS = {
    "already_failing": "said it was done, but its check was already failing",
    "nothing_changed": "said it was done, but changed nothing",
    "only_tests_changed": "said it was done, but changed only tests",
    "shared_workspace": "is uncertain, because another run shares its workspace",
} | dict.fromkeys(RESTS_ON_SILENCE, "is uncertain, and may be hung")
_FINDINGS = {
    "claim_contradicted": "made a claim that its log contradicts",
    "spend_without_progress": "is spending without progress",
    "ended_on_failure": "ended on a failure",
    "ended_on_question": "stopped on a question",
    "tests_removed": "removed tests",
}
_CLOSED_ON = {"outcome": ["Its checks passed."], "progress": ["It closed on progress alone: no check was promised."]}


class Limits(NamedTuple):
    """The most that a channel takes, in bytes of UTF-8."""

    title: int
    total: int
    """The title and the text together."""


DEFAULT_LIMITS = Limits(250, 8000)


class Alert(Struct, frozen=True):
    kind: str
    """`opened`, `escalated`, `reminder`, `resolved`, or `recovery` for one that failed or is in doubt."""
    incident: Incident
    recovery: Recovery | None = None
    """The recovery that the alert is about, or the one that awaits approval."""
    setback: str | None = None
    resume: str | None = None
    """The command that resumes the run's conversation."""
    run_title: str | None = None
    """Only for a channel that asks for titles."""


class Message(Struct, frozen=True):
    id: str
    """It stays the same when the message is sent again."""
    kind: str
    """An alert's kind, or `summary` for several, `digest` or `test`."""
    title: str
    text: str
    alerts: Sequence[Alert] = ()
    """As many as fit."""
    incidents: Sequence[int] = ()
    """The ids of all the incidents that it is about."""


def message_id(*parts: object) -> str:
    return xxh3_128_hexdigest(repr(parts).encode())


def page_key(message: Message) -> str:
    """Return the key of the message's page on a paging service: its incident's, or else one of its own."""
    if len(message.incidents) != 1:
        return f"headway-{message.id}"
    incident = message.alerts[0].incident
    return f"headway-{message_id(incident.id, incident.cause)}"


def escaped(text: str) -> str:
    visible = "".join(" " if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") else char for char in text)
    short = visible if len(visible) <= MAX_TEXT else visible[:MAX_TEXT] + "…"
    return _EMPHASIS.sub("＿", short.translate(_LOOKALIKES)).replace("://", "∶//")  # noqa: RUF001


def headline(incident: Incident) -> str:
    if incident.cause[0] == "cycle" and incident.state == "stuck":
        return f"{escaped(incident.title)} is in a deadlock of {counted(incident.occurrences, 'agent')}"
    if incident.cause[0] == "question":
        predicate = "needs you"
    elif incident.reason == "claim_refuted":
        predicate = "claimed work that its repository lacks"
    elif incident.state in _STATES:
        predicate = _STATES[incident.state]
    else:
        found = (text for finding, text in _FINDINGS.items() if finding in incident.findings)
        predicate = next(found, _REASONS.get(incident.reason, f"is {state_text(incident.state)}"))
    again = f" ({incident.occurrences:,} runs)" if incident.occurrences > 1 else ""
    return f"{escaped(incident.title)} {predicate}{again}"


def alert_message(id: str, alerts: Sequence[Alert], link: str | None, limits: Limits = DEFAULT_LIMITS) -> Message:
    """Write the message for one incident's alerts, or the summary for several incidents'."""
    by_incident: dict[int, list[Alert]] = {}
    for alert in alerts:
        by_incident.setdefault(alert.incident.id, []).append(alert)
    groups = [sorted(group, key=lambda alert: _BY_IMPORTANCE.index(alert.kind)) for group in by_incident.values()]
    groups.sort(key=lambda group: group[0].kind == "resolved")
    ids = [group[0].incident.id for group in groups]
    if len(groups) == 1:
        kind, title = groups[0][0].kind, _cut_middle(_title(groups[0]), limits.title)
        text = _text(title, _details(groups[0]), [], _url(link, ids), limits)
    else:
        resolved = sum(group[0].kind == "resolved" for group in groups)
        counts = {"open": len(groups) - resolved, "resolved": resolved}
        tally = ", ".join(f"{number:,} {word}" for word, number in counts.items() if number)
        kind, title = "summary", f"{counted(len(groups), 'incident')}: {tally}"
        items = [" · ".join([_title(group), *_work_line(group[0]), *_resume_line(group[0])]) for group in groups]
        text = _text(title, [], items, _url(link, ids), limits)
    return Message(id, kind, title, text, _records([each for id in ids for each in by_incident[id]]), ids)


def _records(alerts: list[Alert]) -> list[Alert]:
    """Return the first alerts, as many as a webhook's body has room for and at least one."""
    kept, room = list[Alert](), MAX_RECORDS_BYTES
    for alert in alerts:
        members = sorted(alert.incident.runs, key=lambda member: member.status != "open")[:MEMBERS_LISTED]
        short = replace(alert, incident=replace(alert.incident, runs=members))
        if (room := room - len(json.encode(short))) < 0:
            return kept or [replace(alert, incident=replace(alert.incident, runs=members[:1]), recovery=None)]
        kept.append(short)
    return kept


def _title(group: Sequence[Alert]) -> str:
    alert = group[0]
    if _is_over_untold(group):
        return f"{headline(alert.incident)}, and has since recovered"
    if not (alert.setback and (recovery := alert.recovery)):
        return _PREFIXES.get(alert.kind, "") + headline(alert.incident)
    result = {"ineffective": "was ineffective", "expired": "was not delivered"}.get(recovery.state, "is in doubt")
    return f"The recovery of {escaped(alert.incident.title)} {result}"


def _is_over_untold(group: Sequence[Alert]) -> bool:
    return group[0].kind == "resolved" and group[-1].kind == "opened"


def _work_line(alert: Alert) -> list[str]:
    return [f"Work: {escaped(alert.run_title)}"] if alert.run_title else []


def _resume_line(alert: Alert) -> list[str]:
    return [f"Resume: {escaped(alert.resume)}"] if alert.resume and alert.kind != "resolved" else []


def _details(group: Sequence[Alert]) -> list[str]:
    alert, incident = group[0], group[0].incident
    if alert.kind == "resolved" and incident.closed_at:
        began_at = min([incident.opened_at, *(member.since for member in incident.runs if member.since)])
        lines = [escaped(incident.why)] if _is_over_untold(group) else []
        lines += [f"It lasted {duration_text((incident.closed_at - began_at).total_seconds())}."]
        lines += [f"It has not come back for {duration_text(incident.hold_s)}."] if incident.hold_s else []
        lines += _CLOSED_ON.get(incident.closed_on or "", [])
    elif alert.setback and alert.recovery:
        lines = [escaped(each.setback) for each in group if each.setback]
        lines += [f"It was for this: {escaped(alert.recovery.why)}"]
    else:
        lines = [escaped(incident.why)]
        if incident.recurrences:
            hold = duration_text(incident.hold_s)
            lines.append(f"It keeps coming back, so it will be called resolved only after {hold} without it.")
        lines += [f"It holds up {counted(incident.holds_up, 'other run')}."] if incident.holds_up else []
        if incident.status == "recovering":
            lines.append("It is working again.")
        elif incident.response:
            lines.append(f"Next: {escaped(incident.response)}")
        if proposal := alert.recovery:
            lines.append(f"Proposed: {proposal.action}. To see it and decide: headway recover approve {proposal.id}")
        lines += [f"Owner: {escaped(incident.owner)}"] if incident.owner else []
    return [*_work_line(alert), *lines, *_resume_line(alert)]


def digest(
    id: str, report: PeriodReport, active: Sequence[Incident], closed: int, link: str | None, limits: Limits
) -> Message:
    """Write the daily digest. `report` and `closed` cover the last 24 hours."""
    lines = [*wording.headline(report.totals, "in the last day"), *map(escaped, wording.caveats(report))]
    lines.append(f"{counted(closed, 'incident')} closed.")
    title = f"Daily digest: {counted(len(active), 'open incident') if active else 'no open incident'}"
    items = [f"Open: {headline(incident)}" for incident in active]
    items += [f"Worse: {escaped(each.task)} {wording.regression_text(each)}" for each in report.regressions]
    return Message(id, "digest", title, _text(title, lines, items, link and f"{link.rstrip('/')}/history", limits))


def brief(message: Message, link: str | None, limits: Limits) -> Message:
    """Return the message with no record and none of an agent's words, for a channel that does not take it whole."""
    title = message.title
    if len(message.incidents) == 1:
        title = f"Incident {message.incidents[0]} " + ("is resolved" if message.kind == "resolved" else "needs you")
    lines = ["This channel did not take the full message. `headway status` has the details."]
    return replace(message, title=title, text=_text(title, lines, [], _url(link, message.incidents), limits), alerts=())


def _url(link: str | None, ids: Sequence[int]) -> str | None:
    path = f"/incidents/{ids[0]}" if len(ids) == 1 else "/incidents" if ids else "/"
    return link and link.rstrip("/") + path


def _text(title: str, lines: list[str], items: list[str], url: str | None, limits: Limits) -> str:
    """Join the lines, as many of the first items as fit with a count of the rest, and the link."""
    room = limits.total - _size(title) - len("\r\n")
    end = f"\n{url}" if url and _size(url) < room * 2 / 3 else ""
    room -= _size(end)
    for listed in range(min(len(items), LINES_LISTED), -1, -1):
        more = [f"and {len(items) - listed:,} more" if listed else "Too many to list."] if listed < len(items) else []
        if _size(text := "\n".join([*lines, *items[:listed], *more])) <= room:
            return text + end
    return text.encode()[: room - _size("…")].decode(errors="ignore") + "…" + end


def _cut_middle(title: str, size: int) -> str:
    """Shorten a title in its middle, since its end says what is wrong."""
    if len(whole := title.encode()) <= size:
        return title
    half = (size - _size("…")) // 2
    return whole[:half].decode(errors="ignore") + "…" + whole[-half:].decode(errors="ignore")


def _size(text: str) -> int:
    return len(text.encode())
