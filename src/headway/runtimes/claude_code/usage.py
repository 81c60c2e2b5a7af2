"""Count the tokens of an agent's replies."""

from headway.model.events import Instant
from headway.model.parsing import label
from headway.runtimes.builder import RunBuilder
from headway.runtimes.claude_code.rows import Message, Row, TokenCounts

# A reply's own counts add up its `message` iterations, and leave these out.
_BILLED_APART = ("advisor_message", "compaction")


class UsageCounter:
    def __init__(self) -> None:
        self.reply_id: str | None = None
        """The latest reply that was counted."""
        self._request: str | None = None
        self._row_request_id: str | None = None
        self._counted: dict[str, tuple[int, ...]] = {}
        """The counts of that reply and its iterations."""

    def count(self, run: RunBuilder, row: Row, message: Message, at: Instant) -> None:
        """Count a reply's tokens if they changed: each block has a row, which repeats the usage as it stood then."""
        if message.id is None or message.id != self.reply_id:
            # Telemetry knows a request by the request's id, but not every row has one of its own.
            self._request = row.request_id if row.request_id not in (None, self._row_request_id) else message.id
            self._counted = {}
        self.reply_id, self._row_request_id = message.id, row.request_id
        if (usage := message.usage) is None:
            return
        self._add(run, row, "", message.model, usage, at)
        for index, iteration in enumerate(usage.iterations or ()):
            if iteration.type in _BILLED_APART:
                self._add(run, row, f":{index}", iteration.model or message.model, iteration, at)

    def _add(self, run: RunBuilder, row: Row, part: str, model: object, usage: TokenCounts, at: Instant) -> None:
        cached = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        counts = (usage.input_tokens or 0, usage.output_tokens or 0, *cached)
        is_fast = usage.speed == "fast"
        if self._counted.get(part) == (*counts, is_fast):
            return
        self._counted[part] = (*counts, is_fast)
        run.usage(
            id=f"{row.uuid}:usage{part}",
            at=at,
            request=self._request and f"{self._request[:500]}{part}",
            model=label(model),
            input_tokens=counts[0],
            output_tokens=counts[1],
            cache_read_tokens=counts[2],
            cache_write_tokens=counts[3],
            cached_for_an_hour=(usage.cache_creation and usage.cache_creation.ephemeral_1h_input_tokens) or 0,
            fast=is_fast,
        )
