"""Find the paused run that a new trace resumes. The two share no trace id, process or link."""

from msgspec import Struct

from headway.model.events import ToolFinished, WaitStarted
from headway.otlp.cache import LruCache

_MAX_KEYS = 10_000
_MAX_PER_KEY = 64


class PausedRun(Struct, eq=False):
    wait: WaitStarted
    conversation: str | None
    service: str | None = None
    call: ToolFinished | None = None
    is_over: bool = False

    def precedes(self, trace: str, started_at: float) -> bool:
        # The times only rule out a redelivered older trace. A person's answer takes longer than clocks differ.
        return self.wait.trace_id != trace and started_at >= (self.wait.event_at or 0)


class PauseIndex:
    """The open pauses, by run, conversation, call id and service."""

    def __init__(self) -> None:
        self.is_used = False
        """Whether any run has paused. Until then, callers skip every look-up."""
        self._by_key: LruCache[tuple[str, str | None], list[PausedRun]] = LruCache(_MAX_KEYS)

    def add(self, paused: PausedRun) -> None:
        self.is_used = True
        wait = paused.wait
        keys = [("run", wait.run), ("conversation", paused.conversation), ("call", wait.call)]
        if not paused.conversation and not wait.call:
            keys.append(("service", paused.service))
        for key in keys:
            if key[1] and all(other.wait.wait != wait.wait for other in self._open(*key)):
                self._by_key.put(key, [*self._open(*key)[-_MAX_PER_KEY:], paused])

    def of_run(self, run: str) -> list[PausedRun]:
        return self._open("run", run)

    def in_conversation(self, conversation: str | None, trace: str, started_at: float) -> list[PausedRun]:
        """Return the conversation's pauses before this trace, innermost first, which is the order they resume in."""
        return [each for each in self._open("conversation", conversation) if each.precedes(trace, started_at)]

    def by_call_id(self, call: str | None, conversation: str | None, trace: str) -> PausedRun | None:
        # Some models number their calls, so the same id in another conversation is another call.
        found = [each for each in self._open("call", call) if conversation in (None, each.conversation)]
        found = [each for each in found if each.wait.trace_id != trace]
        return found[0] if len(found) == 1 else None

    def by_similar_call(self, service: str | None, call: ToolFinished, trace: str, start: float) -> PausedRun | None:
        """For a run that begins with a call that no model asked for, return the only pause without ids that fits."""
        found = [
            each
            for each in self._open("service", service)
            if each.precedes(trace, start)
            and (not each.call or (each.call.tool in (None, call.tool) and each.call.input in (None, call.input)))
        ]
        return found[0] if len(found) == 1 else None

    def _open(self, kind: str, key: str | None) -> list[PausedRun]:
        return [each for each in self._by_key.get((kind, key)) or () if not each.is_over]
