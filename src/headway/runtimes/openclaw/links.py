"""Link a session's runs to other sessions, and to the gateway's records of approvals and ended turns."""

from collections.abc import Iterable

from headway.model import events as ev
from headway.runtimes.api import BatchBuilder
from headway.runtimes.openclaw.calls import timeout_s
from headway.runtimes.openclaw.run import APPROVAL, TICK_S, OpenClawRun
from headway.runtimes.openclaw.session import Send, Session
from headway.runtimes.openclaw.state import RESULTS, Approval, TurnEnd

DEFAULT_SEND_TIMEOUT_S = 30.0
# The other agent's turn is queued first, and OpenClaw's clock for the reply starts late.
SEND_SLACK_S = 60.0


class Sessions:
    def __init__(self, batch: BatchBuilder) -> None:
        self.by_id: dict[str, Session] = {}
        self._by_key: dict[str, dict[str, Session]] = {}
        self._batch = batch

    def set_key(self, session: Session, key: str) -> None:
        """Index a session by its key. One key names a series of sessions, because a reset begins a new one."""
        session.key = key
        self._by_key.setdefault(key, {})[session.id] = session

    def forget(self, session: Session) -> None:
        del self.by_id[session.id]
        if session.key and (series := self._by_key.get(session.key)):
            series.pop(session.id, None)
            if not series:
                del self._by_key[session.key]

    def find(self, name: str, at: ev.Instant) -> Session | None:
        """Return the session with that id, or the one that had that key at the time."""
        series = sorted(self._by_key.get(name, {}).values(), key=lambda session: session.began_at)
        earlier = [session for session in series if session.began_at <= at]
        return self.by_id.get(name) or (earlier[-1] if earlier else next(iter(series), None))

    def _ended_at(self, key: str) -> ev.Instant | None:
        child = self.find(key, 0.0)
        return child.current.ended_at if child and child.current else None

    def had_ended(self, key: str, at: ev.Instant) -> bool | None:
        ended_at = self._ended_at(key)
        return ended_at is not None and ended_at <= at if self.find(key, 0.0) else None

    def link(self, session: Session) -> None:
        """Link the session's subagents and blocking messages, as far as the other sessions are known."""
        for key, parent in list(session.spawned.items()):
            if (child := self.find(key, 0.0)) and child.runs:
                del session.spawned[key]
                self._adopt(parent, key, child)
        session.sends = [send for send in session.sends if not self._wait_for_reply(session, send)]

    def _adopt(self, parent: OpenClawRun, key: str, child: Session) -> None:
        run = next(iter(child.runs.values()))
        parent.join(at=run.began_at, alias_operation=child.id)
        run.join(at=run.began_at, alias=key)
        run.amend(at=run.began_at, parent=parent.id)
        if child.folder:
            self._batch.folders[parent.operation, run.id] = child.folder

    def _wait_for_reply(self, session: Session, send: Send) -> bool:
        """Note the wait of a call that blocks on another session. Return whether there is no more to do for it."""
        name, call, at = send.target, send.call, send.at + SEND_SLACK_S
        target = self.find(name, at) or self.find(f"agent:{session.agent}:{name}", at)
        target = target or next((other for other in self.by_id.values() if other.label == name), None)
        if target is None:
            return call not in send.run.calls.values()
        send.run.wait(
            at=send.at + TICK_S,
            note=True,
            wait=f"{call.id}:reply",
            call=call.id,
            blocker=target.name,
            blocker_type="agent",
            blocker_operation=target.id,
            reason="a reply",
            due_in_s=(timeout_s(call.tool, call.arguments) or DEFAULT_SEND_TIMEOUT_S) + SEND_SLACK_S,
        )
        return True

    def release_claim(self, run: OpenClawRun, undelivered: frozenset[str]) -> None:
        """Make the run's pending claim if all its subagents have ended and reported."""
        ends = [None if key in undelivered else self._ended_at(key) for key in run.claim_awaits]
        if ends and all(ends):
            run.release_claim(max(filter(None, ends)))

    def apply_approvals(self, approvals: Iterable[Approval]) -> None:
        for approval in approvals:
            session = self.find(approval.session, approval.at)
            if run := session and session.run_at(approval.at):
                wait = f"approval:{approval.id}"
                due_in_s = approval.expires_at and max(approval.expires_at - approval.at, 0.0)
                run.wait(**APPROVAL | {"at": approval.at, "note": True, "wait": wait, "due_in_s": due_in_s})
                if approval.resolved_at:
                    run.end_wait(at=max(approval.resolved_at, approval.at + TICK_S), note=True, wait=wait)

    def apply_turn_end(self, end: TurnEnd) -> None:
        """End a turn that the transcript leaves open, as it does one that was aborted or stopped without a reply."""
        session, result = self.by_id.get(end.session), RESULTS.get(end.status)
        run = session and session.run_at(end.at)
        if not run or not result or end.at < run.turn_began_at:
            return
        if end.turn and run.turn_ids and end.turn not in run.turn_ids:
            return
        self._batch.advance_to(end.at)
        # A prompt that closed it came later than this, and left open why it had stopped.
        left_open = run.is_working or run.was_closed_in_turn
        if result == "failed" and (left_open or not end.is_summary):
            run.note_end(ev.Failed, end.at, f"OpenClaw recorded it as {end.status}")
        elif result == "cancelled" and left_open:
            run.note_end(ev.Cancelled, end.at, "aborted")
        elif result == "done" and left_open and run.replied_at <= end.at and not run.calls:
            run.note_end(ev.ClaimedDone, end.at, None)
        elif not end.is_summary:
            run.confirm_failure()
