"""Find the paused run that a new trace resumes. The two share no trace id, process or link."""

from msgspec import Struct

from headway.model.events import WaitStarted
from headway.otlp.lru import LruCache

PAUSES_REMEMBERED = 10_000
_MOST_PER_KEY = 64


class Paused(Struct, eq=False):
    wait: WaitStarted
    conversation: str | None
    service: str | None = None
    tool: str | None = None
    input: bytes | None = None
    is_over: bool = False


class Pauses:
    def __init__(self) -> None:
        self.any = False
        self._by_key: LruCache[tuple[str, str | None], list[Paused]] = LruCache(PAUSES_REMEMBERED)

    def add(self, paused: Paused) -> None:
        self.any = True
        wait = paused.wait
        keys = [("run", wait.run), ("conversation", paused.conversation), ("call", wait.call)]
        if not paused.conversation and not wait.call:
            keys.append(("service", paused.service))
        for key in keys:
            if key[1] and all(other.wait.wait != wait.wait for other in self._open(*key)):
                self._by_key.put(key, [*self._open(*key)[-_MOST_PER_KEY:], paused])

    def of_run(self, run: str) -> list[Paused]:
        return self._open("run", run)

    def in_conversation(self, conversation: str | None, trace: str, began: float) -> list[Paused]:
        """Those that this trace follows, innermost first: on resuming too, inner runs show before outer ones."""
        return [each for each in self._open("conversation", conversation) if _precedes(each, trace, began)]

    def by_call(self, call: str | None, conversation: str | None, trace: str) -> Paused | None:
        found = [
            each
            for each in self._open("call", call)
            # Some models number their calls, so the same id in another conversation is another call.
            if each.wait.trace_id != trace and conversation in (None, each.conversation)
        ]
        return found[0] if len(found) == 1 else None

    def by_likeness(
        self, service: str | None, tool: str | None, input: bytes | None, trace: str, began: float
    ) -> Paused | None:
        """For a run that opens with a call that no model asked for: the one pause without ids that it can answer."""
        found = [
            each
            for each in self._open("service", service)
            if _precedes(each, trace, began) and each.tool in (None, tool) and each.input in (None, input)
        ]
        return found[0] if len(found) == 1 else None

    def _open(self, kind: str, key: str | None) -> list[Paused]:
        return [each for each in self._by_key.get((kind, key)) or () if not each.is_over]


def _precedes(paused: Paused, trace: str, began: float) -> bool:
    # Only tells a redelivered older trace from a later one. A person's answer takes longer than clocks differ.
    return paused.wait.trace_id != trace and began >= (paused.wait.event_at or 0)
