"""Write alerts and digests. Names and reasons come from agents, so they are escaped to stay plain text."""

import re
import unicodedata
from collections.abc import Sequence

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

from headway.engine.explain import counted, state_text
from headway.incidents.model import Incident
from headway.model.time import duration_text
from headway.model.verdicts import RESTS_ON_SILENCE
from headway.recovery.model import Recovery

LINES_LISTED = 15
MAX_TEXT = 600

# Chat services differ in what they take for markup or a mention, and none offers one way to escape it all.
_LOOKALIKES = str.maketrans("@<>*`~[]|\\#", "＠‹›∗ˋ∼［］ǀ∖＃")  # noqa: RUF001
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_PREFIXES = {"escalated": "Overdue: ", "reminder": "Still open: ", "resolved": "Resolved: "}
_FINDINGS = {
    "claim_contradicted": "made a claim that its log contradicts",
    "spend_without_progress": "is spending without progress",
    "ended_on_failure": "ended on a failure",
    "ended_on_question": "stopped on a question",
}
_CLOSED_ON = {"outcome": ["Its checks passed."], "progress": ["It closed on progress alone: no check was promised."]}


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


def message_id(*parts: object) -> str:
    return xxh3_128_hexdigest(repr(parts).encode())


def escaped(text: str) -> str:
    visible = "".join(" " if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") else char for char in text)
    short = visible if len(visible) <= MAX_TEXT else visible[:MAX_TEXT] + "…"
    return _EMPHASIS.sub("＿", short.translate(_LOOKALIKES)).replace("://", "∶//")  # noqa: RUF001


def headline(incident: Incident) -> str:
    if incident.cause[0] == "cycle" and incident.state == "stuck":
        return f"{escaped(incident.title)} is in a deadlock of {counted(incident.occurrences, 'agent')}"
    predicates = {
        "stuck": "is stuck",
        "unreachable": "is unreachable",
        "false_success": "claimed a success that its checks deny",
        "failed": "failed",
        "missed": "missed its slot",
    }
    if incident.cause[0] == "question":
        predicate = "needs you"
    elif incident.reason == "claim_refuted":
        predicate = "claimed work that its repository lacks"
    elif incident.state == "uncertain" and incident.reason in RESTS_ON_SILENCE:
        predicate = "is uncertain, and may be hung"
    elif incident.state in predicates:
        predicate = predicates[incident.state]
    else:
        found = (text for finding, text in _FINDINGS.items() if finding in incident.findings)
        predicate = next(found, f"is {state_text(incident.state)}")
    again = f" ({incident.occurrences:,} runs)" if incident.occurrences > 1 else ""
    return f"{escaped(incident.title)} {predicate}{again}"


def alert_message(id: str, alerts: Sequence[Alert], link: str | None) -> Message:
    if len(alerts) == 1:
        return _single_alert(id, alerts[0], link)
    resolved = sum(alert.kind == "resolved" for alert in alerts)
    counts = {"open": len(alerts) - resolved, "resolved": resolved}
    title = f"{counted(len(alerts), 'incident')}: " + ", ".join(f"{n:,} {word}" for word, n in counts.items() if n)
    lines = [" · ".join([_title(alert), *_work_line(alert), *_resume_line(alert)]) for alert in alerts]
    return Message(id, "summary", title, "\n".join([*_shortened(lines), *_link_line(link, "/incidents")]), alerts)


def _title(alert: Alert) -> str:
    if not (alert.setback and (recovery := alert.recovery)):
        return _PREFIXES.get(alert.kind, "") + headline(alert.incident)
    result = {"ineffective": "was ineffective", "expired": "was not delivered"}.get(recovery.state, "is in doubt")
    return f"The recovery of {escaped(alert.incident.title)} {result}"


def _work_line(alert: Alert) -> list[str]:
    return [f"Work: {escaped(alert.run_title)}"] if alert.run_title else []


def _resume_line(alert: Alert) -> list[str]:
    return [f"Resume: {escaped(alert.resume)}"] if alert.resume and alert.kind != "resolved" else []


def _single_alert(id: str, alert: Alert, link: str | None) -> Message:
    incident = alert.incident
    if alert.kind == "resolved" and incident.closed_at:
        lines = [f"It lasted {duration_text((incident.closed_at - incident.opened_at).total_seconds())}."]
        lines += _CLOSED_ON.get(incident.closed_on or "", [])
    elif alert.setback and alert.recovery:
        lines = [escaped(alert.setback), f"It was for this: {escaped(alert.recovery.why)}"]
    else:
        lines = [escaped(incident.why)]
        lines += [f"It holds up {counted(incident.holds_up, 'other run')}."] if incident.holds_up else []
        lines += [f"Next: {escaped(incident.response)}"] if incident.response else []
        if proposal := alert.recovery:
            lines.append(f"Proposed: {proposal.action}. To see it and decide: headway recover approve {proposal.id}")
        lines += [f"Owner: {escaped(incident.owner)}"] if incident.owner else []
    text = "\n".join([*_work_line(alert), *lines, *_resume_line(alert), *_link_line(link, f"/incidents/{incident.id}")])
    return Message(id, alert.kind, _title(alert), text, [alert])


def digest(id: str, by_state: dict[str, int], active: Sequence[Incident], closed: int, link: str | None) -> Message:
    """Write the daily digest. `by_state` and `closed` count the last 24 hours."""
    tally = ", ".join(f"{number:,} {state_text(state)}" for state, number in sorted(by_state.items()))
    lines = [
        f"{counted(sum(by_state.values()), 'run')} in the last day" + (f": {tally}." if tally else "."),
        f"{counted(closed, 'incident')} closed.",
        *_shortened([f"Open: {headline(incident)}" for incident in active]),
    ]
    title = f"Daily digest: {counted(len(active), 'open incident') if active else 'no open incident'}"
    return Message(id, "digest", title, "\n".join([*lines, *_link_line(link, "/")]))


def _shortened(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - LINES_LISTED:,} more"] if len(lines) > LINES_LISTED else []
    return lines[:LINES_LISTED] + more


def _link_line(link: str | None, path: str) -> list[str]:
    return [link.rstrip("/") + path] if link else []
