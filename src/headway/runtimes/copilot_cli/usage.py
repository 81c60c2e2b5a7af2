"""Count a session's model requests.

Newer versions record each request in full. Older ones record its output tokens at most, and their totals when they
exit. Until then a request has no price. The totals are then divided evenly among the requests, and each is reported
again under its id, which the judge merges with the first report.
"""

from collections.abc import Iterable
from typing import NamedTuple

from headway.model.events import Instant
from headway.model.parsing import label
from headway.runtimes.builder import RunBuilder
from headway.runtimes.copilot_cli.records import Record
from headway.runtimes.prices import Prices
from headway.runtimes.tail import dig

# An AI credit is a cent.
NANO_CREDITS_PER_USD = 1e11


class Counts(NamedTuple):
    """`input` includes both cache counts."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    nano_credits: int = 0
    requests: int = 0

    def disjoint(self) -> tuple[int, int, int, int]:
        return max(self.input - self.cache_read - self.cache_write, 0), self.output, self.cache_read, self.cache_write

    def minus(self, other: "Counts") -> "Counts":
        return Counts(*(max(own - less, 0) for own, less in zip(self, other, strict=True)))

    def share(self, index: int, parts: int) -> "Counts":
        """Return one of so many parts, which add up to the whole."""
        return Counts(*(count // parts + (index < count % parts) for count in self))


class _Request(NamedTuple):
    run: RunBuilder
    id: str
    at: Instant
    model: str | None
    output: int
    reply: str | None = None
    """The provider's id for its reply."""


class UsageCounter:
    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._is_itemized = False
        """The log records each request in full, so its totals add nothing."""
        self._unpriced: dict[str, _Request] = {}
        self._totals: dict[str, Counts] = {}
        """By model, as stated at the last exit."""

    def on_usage_record(self, run: RunBuilder, record: Record, at: Instant) -> None:
        self._is_itemized, usage = True, record.data.get("usage")
        counts = _counts(usage, dig(usage, "copilotUsage"))
        request = _Request(run, str(record.id), at, label(dig(usage, "model")), counts.output)
        _report(request, counts, self._usd(request.model, counts, at, provider=label(dig(usage, "modelProvider"))))

    def on_reply(self, run: RunBuilder, record: Record, model: str | None, at: Instant) -> None:
        if not self._is_itemized:
            # One reply may be written as several messages.
            output, latest = _count(record.data.get("outputTokens")), next(reversed(self._unpriced.values()), None)
            reply = record.name("apiCallId")
            request = _Request(run, str(record.id), at, record.name("model") or model, output, reply)
            # Older versions do not number them. Only the last has the tokens.
            is_same = latest and reply and latest.reply == reply and not latest.output
            if latest and latest.run is run and (is_same or _count(record.data.get("chunkIndex"))):
                request = latest._replace(output=max(latest.output, output))
            self._unpriced[request.id] = request
            _report(request, Counts(output=request.output), None)

    def on_resume(self) -> None:
        self._unpriced = {}

    def on_shutdown(self, record: Record) -> None:
        metrics, requests = record.data.get("modelMetrics"), list(self._unpriced.values())
        self._unpriced = {}
        if self._is_itemized or not isinstance(metrics, dict):
            return
        totals = {model: _counts(dig(each, "usage"), each) for model, each in metrics.items()}
        spent, self._totals = _since(self._totals, totals, len(requests)), totals
        spent = {model: counts for model, counts in spent.items() if any(counts)}
        by_model: dict[str | None, list[_Request]] = {}
        for request in requests:
            by_model.setdefault(request.model, []).append(request)
        if by_model.keys() == spent.keys() and all(_output(by_model[name]) <= spent[name].output for name in spent):
            for model, counts in spent.items():
                self._divide({model: counts}, by_model[model])
        elif requests and spent:
            self._divide(spent, requests)

    def _divide(self, spent: dict[str, Counts], requests: list[_Request]) -> None:
        parts, at = len(requests), requests[-1].at
        # Rates depend on the size of one prompt, so an average request is priced.
        costs = [self._usd(model, counts, at, parts=parts) for model, counts in spent.items()]
        usd = None if None in costs else sum(filter(None, costs))
        rest = Counts(*map(sum, zip(*spent.values(), strict=True))).minus(Counts(output=_output(requests)))
        rest = rest._replace(input=rest.disjoint()[0])
        for index, request in enumerate(requests):
            share = rest.share(index, parts)
            input = share.input + share.cache_read + share.cache_write
            _report(request, share._replace(input=input, output=share.output + request.output), usd)

    def _usd(
        self, model: str | None, counts: Counts, at: Instant, *, parts: int = 1, provider: str | None = None
    ) -> float | None:
        """Return the cost of one of so many equal requests: what GitHub billed, or else the model's price."""
        if counts.nano_credits:
            return counts.nano_credits / NANO_CREDITS_PER_USD / parts
        # No request has an empty prompt: the provider did not say.
        if not counts.input:
            return None
        fresh, output, read, written = (round(count / parts) for count in counts.disjoint())
        return self._prices.cost(model, at, fresh, output, read, written, provider=provider)


def _report(request: _Request, counts: Counts, usd: float | None) -> None:
    fresh, output, read, written = counts.disjoint()
    request.run.usage(
        request=label(request.id),
        model=None if usd is None else request.model,  # With a model, the builder would price the part that is known.
        input_tokens=fresh,
        output_tokens=output,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cost_usd=usd,
        at=request.at,
        note=True,
    )


def _since(earlier: dict[str, Counts], totals: dict[str, Counts], requests: int) -> dict[str, Counts]:
    """Return what the exiting process spent.

    Some versions begin their totals anew on resuming, and some go on. The process's number of requests tells which.
    """
    gained = {model: counts.minus(earlier.get(model, Counts())) for model, counts in totals.items()}
    only_grew = not any(any(counts.minus(totals.get(model, Counts()))) for model, counts in earlier.items())
    if not only_grew:
        return totals
    return min(gained, totals, key=lambda spent: abs(sum(counts.requests for counts in spent.values()) - requests))


def _output(requests: Iterable[_Request]) -> int:
    return sum(request.output for request in requests)


def _counts(usage: object, billing: object) -> Counts:
    return Counts(
        input=_count(dig(usage, "inputTokens")),
        output=_count(dig(usage, "outputTokens")),
        cache_read=_count(dig(usage, "cacheReadTokens")),
        cache_write=_count(dig(usage, "cacheWriteTokens")),
        nano_credits=_count(dig(billing, "totalNanoAiu"), below=1e20),
        requests=_count(dig(billing, "requests", "count")),
    )


def _count(value: object, below: float = 1e14) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < below else 0
