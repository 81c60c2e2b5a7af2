"""Relate the files of one session. All that is added here is a note, so the order of reading them changes nothing."""

from headway.model import events as ev
from headway.runtimes.gemini_cli.conversation import Conversation
from headway.runtimes.gemini_cli.turn import Delegation, Turn


def link_subagent(child: Turn, main: Conversation) -> bool:
    """Make the turn in which a subagent began its parent. Return whether a call that is not written yet started it."""
    run, began_at = child.run, child.run.began_at
    parent = next((turn for turn in reversed(main.turns) if turn.run.began_at <= began_at), None)
    follows_reply = bool(parent is main.turn and main.reply and main.reply.at <= began_at)
    if parent is None or (parent.stopped_at or began_at) < began_at or (follows_reply and main.records_open_calls):
        return False
    run.amend(at=began_at, parent=parent.run.id)
    wait = f"subagent:{run.id}"
    parent.run.wait(wait=wait, blocker=run.id, blocker_type="agent", at=began_at, note=True)
    if isinstance(run.last, ev.ClaimedDone):
        parent.run.end_wait(wait=wait, at=run.last_at, note=True)
    delegation = _delegation_of(child, parent)
    if delegation:
        run.amend(at=began_at, agent=delegation.agent)
    if delegation and delegation.ended_at and delegation.failure and not delegation.was_cancelled:
        run.fail(at=delegation.ended_at, note=True, reason=delegation.failure)
    for at in filter(None, (delegation.ended_at if delegation else None, parent.stopped_at)):
        parent.run.end_wait(wait=wait, at=at, note=f"{at:.3f}")
        run.close(at=at, note=f"{at:.3f}", reason="closed_by_parent")
    if parent.closed_at:
        run.close(at=parent.closed_at, note=True, reason=ev.NEXT_PROMPT)
    return follows_reply


def _delegation_of(child: Turn, parent: Turn) -> Delegation | None:
    """Find the call that started a subagent. A call names it only once it has ended, and not if it failed."""
    began_at, all_calls = child.run.began_at, parent.delegations.values()
    if named := next((each for each in all_calls if each.subagent == child.run.id), None):
        return named
    during = [each for each in all_calls if each.began_at <= began_at <= (each.ended_at or began_at)]
    unnamed = [each for each in during if not each.subagent]
    alike = unnamed if len(during) == 1 else [each for each in unnamed if each.prompt in child.request]
    return alike[0] if len(alike) == 1 else None


def link_continuation(earlier: Conversation, later: Conversation) -> None:
    """Relate two files of the main agent. Early versions begin a new one on a compression or on `/clear`."""
    first = later.turns[0]
    turn = next((each for each in reversed(earlier.turns) if each.run.began_at <= first.run.began_at), None)
    if turn is None or turn is not earlier.turn or turn.run.last_at > first.run.began_at:
        return
    if first.has_prompt:
        turn.run.close(at=first.run.began_at, note=True, after=turn.run.last, reason=ev.NEXT_PROMPT)
    else:
        turn.run.resume(at=first.run.began_at, note=True, after=turn.run.last, alias=first.run.id)
