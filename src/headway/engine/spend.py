"""Add up a run's tokens and cost: in total, since its last progress, and over its window."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headway.model import events as ev
from headway.model.events import Instant

SLICES_PER_WINDOW = 60


class Slice(Struct, frozen=True, gc=False, array_like=True):
    """The cost and the progress events in a sixtieth of a window. Slices bound the size of a window's costs."""

    at: Instant
    usd: float
    unpriced: int
    progress: int


class Spend(Struct):
    """A run's cost: in total, since its last progress, and by slice. `unpriced` counts requests of unknown price."""

    at: Instant | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    usd: float = 0.0
    unpriced: int = 0
    usd_since_progress: float = 0.0
    unpriced_since_progress: int = 0
    tokens_since_progress: int = 0
    slices: tuple[Slice, ...] = ()

    def add(self, usage: ev.Usage, counted: ev.Usage | None, window_s: float) -> None:
        """Add a request, minus what an earlier report of it has already `counted`."""
        self.at = max(self.at or 0, usage.observed_at)
        self._add_tokens(usage, 1)
        usd, unpriced = usage.cost_usd or 0.0, int(usage.cost_usd is None)
        if counted:
            self._add_tokens(counted, -1)
            usd -= counted.cost_usd or 0.0
            unpriced -= counted.cost_usd is None
        self.usd += usd
        self.unpriced += unpriced
        self.usd_since_progress += usd
        self.unpriced_since_progress = max(self.unpriced_since_progress + unpriced, 0)
        self._add_to_slice(usage.observed_at, usd, unpriced, 0, window_s)

    def add_progress(self, at: Instant, window_s: float) -> None:
        """Count a progress event, and reset the sums since progress."""
        self.usd_since_progress, self.unpriced_since_progress, self.tokens_since_progress = 0.0, 0, 0
        self._add_to_slice(at, 0.0, 0, 1, window_s)

    def _add_tokens(self, usage: ev.Usage, sign: int) -> None:
        self.input_tokens += sign * usage.input_tokens
        self.output_tokens += sign * usage.output_tokens
        self.cache_read_tokens += sign * usage.cache_read_tokens
        self.cache_write_tokens += sign * usage.cache_write_tokens
        self.tokens_since_progress += sign * (
            usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        )

    def _add_to_slice(self, at: Instant, usd: float, unpriced: int, progress: int, window_s: float) -> None:
        slices = self.slices
        if slices and at < (last := slices[-1]).at + window_s / SLICES_PER_WINDOW:
            kept, new = slices[:-1], Slice(last.at, last.usd + usd, last.unpriced + unpriced, last.progress + progress)
        else:
            kept, new = slices[-SLICES_PER_WINDOW:], Slice(at, usd, unpriced, progress)
        self.slices = kept + (new,)  # noqa: RUF005 (unpacking copies it twice)


def merge_usage(one: ev.Usage, other: ev.Usage) -> ev.Usage:
    """Merge two reports of one request. Counts grow while a reply streams, so the larger of each is kept."""
    costs = [usage.cost_usd for usage in (one, other) if usage.cost_usd is not None]
    return replace(
        other,
        input_tokens=max(one.input_tokens, other.input_tokens),
        output_tokens=max(one.output_tokens, other.output_tokens),
        cache_read_tokens=max(one.cache_read_tokens, other.cache_read_tokens),
        cache_write_tokens=max(one.cache_write_tokens, other.cache_write_tokens),
        cost_usd=max(costs, default=None),
    )


def total_usd(usd: float, unpriced: int) -> float | None:
    """Return the rounded cost of the requests that have a price, or None if all the cost is in those that have none."""
    return round(usd, 8) or (None if unpriced > 0 else 0.0)


def cost_per_progress(slices: Sequence[Slice], since: Instant) -> float | None:
    """Return the cost of each progress event since then, or None if there was cost and no progress."""
    recent = [each for each in slices if each.at >= since]
    usd, progress = sum(each.usd for each in recent), sum(each.progress for each in recent)
    if usd and not progress:
        return None
    return total_usd(usd / max(progress, 1), sum(each.unpriced for each in recent))
