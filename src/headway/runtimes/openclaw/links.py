"""What ties a session's runs to other sessions, and to the gateway's own records."""

from collections.abc import Iterable

from headway.model import events as ev
from headway.runtimes.api import BatchBuilder
from headway.runtimes.openclaw.calls import SEND_TIMEOUT_S
from headway.runtimes.openclaw.session import Send, Session
from headway.runtimes.openclaw.state import OUTCOMES, Approval, Ending
from headway.runtimes.openclaw.turn import AN_INSTANT_S, ASKS_APPROVAL, Run

# The other agent's turn is queued first, and OpenClaw's clock for the reply starts late.
SEND_SLACK_S = 60.0


class Links:
    def __init__(self, batch: BatchBuilder) -> None:
        self.sessions: dict[str, Session] = {}
        self._by_key: dict[str, dict[str, Session]] = {}
        self._batch = batch

    def name(self, session: Session, key: str) -> None:
        """One key names a series of sessions: a reset begins a new one."""
        session.key = key
        self._by_key.setdefault(key, {})[session.id] = session

    def forget(self, session: Session) -> None:
        del self.sessions[session.id]
        if session.key and (series := self._by_key.get(session.key)):
            series.pop(session.id, None)
            if not series:
                del self._by_key[session.key]

    def find(self, name: str, at: ev.Instant) -> Session | None:
        """By its id, or the one that had the key at that time."""
        series = sorted(self._by_key.get(name, {}).values(), key=lambda session: session.began_at)
        earlier = [session for session in series if session.began_at <= at]
        return self.sessions.get(name) or (earlier[-1] if earlier else next(iter(series), None))

    def ended_at(self, key: str) -> ev.Instant | None:
        child = self.find(key, 0.0)
        return child.current.ended_at if child and child.current else None

    def had_ended(self, key: str, at: ev.Instant) -> bool:
        ended_at = self.ended_at(key)
        return ended_at is not None and ended_at <= at

    def join(self, session: Session) -> None:
        for key, parent in list(session.spawned.items()):
            if (child := self.find(key, 0.0)) and child.runs:
                del session.spawned[key]
                self._adopt(parent, key, child)
        session.sends = [send for send in session.sends if not self._address(session, send)]

    def _adopt(self, parent: Run, key: str, child: Session) -> None:
        run = next(iter(child.runs.values()))
        parent.note(ev.Joined, "", run.began_at, alias_operation=child.id)
        run.note(ev.Joined, "", run.began_at, alias=key)
        run.note(ev.Started, "", run.began_at, parent=parent.run)
        if child.folder:
            self._batch.folders[parent.operation, run.run] = child.folder

    def _address(self, session: Session, send: Send) -> bool:
        """Write the wait of a call that blocks on another session. Return whether there is no more to do for it."""
        name, due_in_s = str(send.call.awaited_session), (send.call.timeout_s or SEND_TIMEOUT_S) + SEND_SLACK_S
        at = send.at + SEND_SLACK_S
        target = self.find(name, at) or self.find(f"agent:{session.agent}:{name}", at)
        target = target or next((other for other in self.sessions.values() if other.label == name), None)
        if target is None:
            return all(call is not send.call for call, _ in send.run.calls.values())
        send.run.note(
            ev.WaitStarted,
            "",
            send.at + AN_INSTANT_S,
            wait=f"{send.call.id}:reply",
            call=send.call.id,
            blocker=target.name,
            blocker_type="agent",
            blocker_operation=target.id,
            reason="a reply",
            due_in_s=due_in_s,
        )
        return True

    def release(self, run: Run, undelivered: frozenset[str]) -> None:
        ends = [None if key in undelivered else self.ended_at(key) for key in run.last_word_awaits]
        if ends and all(ends):
            run.release(max(filter(None, ends)))

    def approve(self, approvals: Iterable[Approval]) -> None:
        for approval in approvals:
            session = self.find(approval.session, approval.at)
            if run := session and session.run_at(approval.at):
                wait = f"approval:{approval.id}"
                due_in_s = approval.expires_at and max(approval.expires_at - approval.at, 0.0)
                run.note(ev.WaitStarted, "", approval.at, wait=wait, due_in_s=due_in_s, **ASKS_APPROVAL)
                if approval.resolved_at:
                    run.note(ev.WaitEnded, "", max(approval.resolved_at, approval.at + AN_INSTANT_S), wait=wait)

    def end(self, ending: Ending) -> None:
        """An aborted turn, or one that stopped without a reply, just breaks off in its transcript."""
        session, outcome = self.sessions.get(ending.session), OUTCOMES.get(ending.status)
        run = session and session.run_at(ending.at)
        if not run or not outcome or ending.at < run.turn_began_at:
            return
        if ending.turn and run.turn_ids and ending.turn not in run.turn_ids:
            return
        self._batch.latest = max(self._batch.latest, ending.at)
        # A prompt that closed it came later than this, and left open why it had stopped.
        broke_off = run.is_at_work or run.was_cut_short
        if outcome == "failed" and (broke_off or not ending.is_summary):
            run.end_beside(ev.Failed, ending.at, f"OpenClaw recorded it as {ending.status}")
        elif outcome == "cancelled" and broke_off:
            run.end_beside(ev.Cancelled, ending.at, "aborted")
        elif outcome == "done" and broke_off and run.worked_at <= ending.at and not run.calls:
            run.end_beside(ev.ClaimedDone, ending.at, None)
        elif not ending.is_summary:
            run.give_up()
