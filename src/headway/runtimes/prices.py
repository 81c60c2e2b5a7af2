"""Price a model request, from the user's own rates or those bundled with genai-prices."""

import re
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
# Claude's fast mode multiplies every rate. genai-prices does not hold the factor.
_FAST_FACTOR, _EARLY_FAST_FACTOR = 2, 6
_EARLY_FAST_MODEL = re.compile(r"opus-4[.-][67](?!\d)")
_CONTEXT_SUFFIX = re.compile(r"\[\d+[km]\]$")
_BEDROCK_ID = re.compile(
    r"(?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|cohere|deepseek|openai|qwen)\.(.+?)(?:-v\d[\d:]*)?"
)
# As pydantic-ai and LangChain write it. In `ft:` and `arn:` ids, and before a tag such as `:8b`, it is no provider.
_PROVIDER_PREFIX = re.compile(r"(?!ft:|arn:)([a-z][a-z_/-]*):(?=[a-z@])(.+)")
_LOCAL_PROVIDERS = frozenset({"ollama", "ollamachat", "lmstudio", "llamacpp", "llamafile", "vllm", "hostedvllm", "oss"})
# The OpenTelemetry conventions' names that genai-prices does not recognise.
_PROVIDER_IDS = {"azure.ai.openai": "azure", "azure.ai.inference": "azure", "x_ai": "x-ai", "gcp.gen_ai": "google"}
_FREE = [(-1, [0.0])]

Rates = Mapping[str, tuple[float, float, float, float]]
"""By model, in lower case: dollars for a token of input, output, cache reading and cache writing."""
Rate = tuple[tuple[int, float], ...]
"""Dollars a token, each with the size of prompt above which it applies, largest first."""


class Prices:
    def __init__(self) -> None:
        self.own: Rates = {}

    def cost(
        self,
        model: str | None,
        at: Instant,
        input_tokens: int,
        output_tokens: int,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        cached_for_an_hour: int = 0,
        *,
        provider: str | None = None,
        fast: bool = False,
    ) -> float | None:
        """Return dollars, or None for an unknown model. `cached_for_an_hour` is a part of the cache writes."""
        if not model:
            return None
        factor = 1 if not fast else _EARLY_FAST_FACTOR if _EARLY_FAST_MODEL.search(model) else _FAST_FACTOR
        if self.own and (own := next(filter(None, map(self.own.get, _names_of(model))), None)):
            tokens = input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
            return factor * float(sum(map(mul, tokens, own)))
        tiers = _tiers(model, provider, int(at // _RATE_PERIOD_S))
        if tiers is None:
            return None
        prompt = input_tokens + cache_read_tokens + cache_write_tokens
        for_an_hour = min(cached_for_an_hour, cache_write_tokens)
        counts = (input_tokens, output_tokens, cache_read_tokens, cache_write_tokens - for_an_hour, for_an_hour)
        for above, per_token in tiers:
            if prompt > above:
                return factor * float(sum(map(mul, counts, per_token)))
        return None


def _names_of(model: str) -> tuple[str, ...]:
    """Return a model's id in lower case: whole, without a suffix such as `[1m]`, and without its provider too."""
    plain = _CONTEXT_SUFFIX.sub("", model.lower())
    unprefixed = prefixed[2] if (prefixed := _PROVIDER_PREFIX.fullmatch(plain)) else plain
    return model.lower(), plain, plain.rpartition("/")[2], unprefixed, unprefixed.rpartition("/")[2]


def _is_free(name: str, provider: str | None) -> bool:
    """Return whether the model runs on the user's own machine, or is offered free."""
    hosts = {re.sub(r"[\W_]", "", host) for host in (provider or "", name.partition("/")[0])}
    return name.endswith((":free", ".gguf")) or (not hosts.isdisjoint(_LOCAL_PROVIDERS) and not name.endswith("cloud"))


@lru_cache(maxsize=256)
def _model(name: str, provider: str | None) -> "ModelInfo | None":
    """Find a model at the provider that is stated, or that its id implies, and otherwise at its maker."""
    # Imported late: it takes longer to load than most checks take to run.
    from genai_prices.data_snapshot import get_snapshot

    prefix, _, model = name.rpartition("/")
    stated = _PROVIDER_IDS.get(provider or "", provider)
    places: list[tuple[str | None, str]] = [(stated, name), (stated, model)] if stated else []
    places += [(prefix or None, model), (None, model)]
    if on_bedrock := _BEDROCK_ID.fullmatch(model):
        places = [("aws", model), *places, (None, on_bedrock[1])]
    for provider_id, model_id in dict.fromkeys(places):
        try:
            return get_snapshot().find_provider_model(model_id, None, provider_id, None)[1]
        except LookupError:
            continue
    return None


@lru_cache(maxsize=4096)
def _tiers(id: str, provider: str | None, half_hour: int) -> list[tuple[int, list[float]]] | None:
    """Return each size of prompt, largest first, with what each kind of token costs above that size."""
    name, provider = _names_of(id)[1], provider and provider.lower()
    if _is_free(name, provider):
        return _FREE
    if (prefixed := _PROVIDER_PREFIX.fullmatch(name)) and (tiers := _tiers(prefixed[2], prefixed[1], half_hour)):
        return tiers
    if (model := _model(name, provider)) is None:
        return None
    prices = model.get_prices(as_datetime(half_hour * _RATE_PERIOD_S))
    input_rate, output_rate = _rate(prices.input_mtok), _rate(prices.output_mtok)
    if not input_rate and not output_rate:
        # One that is priced by the hour or the page is not free.
        return None if any(vars(prices).values()) else _FREE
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
