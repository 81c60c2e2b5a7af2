"""Give the memory of forgotten judges back to the system."""

import asyncio
import ctypes
import gc
from functools import partial

from headway.model.events import Instant
from headway.server.monitor import Monitor
from headway.server.pipeline import Pipeline

LOOKS_EVERY_S = 5.0
WORTH_FREEING, WORTH_FREEING_IN_A_FLOOD = 10_000, 200_000
"""In the units of a judge's weight, each of which takes about a kilobyte."""


async def free_memory(monitor: Monitor) -> None:
    while True:
        await asyncio.sleep(LOOKS_EVERY_S)
        least = WORTH_FREEING_IN_A_FLOOD if monitor.ingest.is_flooded else WORTH_FREEING
        await monitor.pipeline.call(partial(free_forgotten, least))


def free_forgotten(least: int, pipeline: Pipeline, _: Instant) -> None:
    """Collect garbage once more was forgotten than is held. A collection stops every thread while it walks the rest.

    Runs refer to their parents and children, and the server's thresholds would leave such cycles for ever.
    """
    judges = pipeline.judges
    if judges.forgotten_weight < least or judges.forgotten_weight < judges.weight:
        return
    judges.forgotten_weight = 0
    gc.collect()
    pipeline.database.free_caches()
    # glibc keeps what is freed in the middle of a heap.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
