"""Price a model request, from the user's own rates or those bundled with genai-prices."""

from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from operator import mul
from typing import TYPE_CHECKING

from headway.model.events import Instant
from headway.model.time import as_datetime

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

# Some providers charge by the time of day, in steps of half an hour.
_RATE_PERIOD_S = 1800

Rate = tuple[tuple[int, float], ...]
"""Dollars a token, each with the size of prompt above which it applies, largest first."""


class Prices:
    def __init__(self) -> None:
        self.own: Mapping[str, tuple[float, float, float, float]] = {}
        """By model, in lower case: dollars for a token of input, output, cache reading and cache writing."""

    def cost(
        self,
        model: str | None,
        at: Instant,
        input_tokens: int,
        output_tokens: int,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        cached_for_an_hour: int = 0,
    ) -> float | None:
        """Return dollars, or None for an unknown model. `cached_for_an_hour` is a part of the cache writes."""
        if model and self.own and (own := self.own.get(name := model.lower()) or self.own.get(name.rpartition("/")[2])):
            return float(sum(map(mul, (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens), own)))
        tiers = _tiers(model, int(at // _RATE_PERIOD_S)) if model else None
        if tiers is None:
            return None
        prompt = input_tokens + cache_read_tokens + cache_write_tokens
        for_an_hour = min(cached_for_an_hour, cache_write_tokens)
        counts = (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens - for_an_hour, for_an_hour)
        for above, per_token in tiers:
            if prompt > above:
                return float(sum(map(mul, counts, per_token)))
        return None


@lru_cache(maxsize=256)
def _model(name: str) -> "ModelInfo | None":
    # Imported late: it takes longer to load than most checks take to run.
    from genai_prices.data_snapshot import get_snapshot

    provider, _, model = name.lower().rpartition("/")
    for provider_id in dict.fromkeys([provider or None, None]):
        try:
            return get_snapshot().find_provider_model(model, None, provider_id, None)[1]
        except LookupError:
            continue
    return None


@lru_cache(maxsize=4096)
def _tiers(name: str, half_hour: int) -> list[tuple[int, list[float]]] | None:
    """Return each size of prompt, largest first, with what each kind of token costs above that size."""
    model = _model(name)
    if model is None:
        return None
    prices = model.get_prices(as_datetime(half_hour * _RATE_PERIOD_S))
    input_rate, output_rate = _rate(prices.input_mtok), _rate(prices.output_mtok)
    if not input_rate and not output_rate:
        return None
    write_rate = _rate(prices.cache_write_mtok) or input_rate
    hour_rate = _rate(getattr(prices, "cache_write_1h_mtok", None)) or write_rate
    rates = input_rate, output_rate, _rate(prices.cache_read_mtok) or input_rate, write_rate, hour_rate
    sizes = sorted({above for rate in rates for above, _ in rate}, reverse=True)
    return [(size, [next((usd for above, usd in rate if above <= size), 0.0) for rate in rates]) for size in sizes]


def _rate(per_million: "Decimal | TieredPrices | None") -> Rate:
    if per_million is None:
        return ()
    if isinstance(per_million, Decimal):
        return ((-1, float(per_million) / 1e6),)
    tiers = [(tier.start, float(tier.price) / 1e6) for tier in per_million.tiers]
    return (*sorted(tiers, reverse=True), (-1, float(per_million.base) / 1e6))
