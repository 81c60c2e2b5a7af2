"""Spans are mapped in the server or in a worker, with the same result."""

import asyncio
import json
import os
import signal

import pytest

from headway.server import offload
from headway.server.offload import Offloaded
from headway.workers import WorkerFailed
from tests.otlp.telemetry import CAPTURES, SIGNALS, Receiver, exports_in, one_by_one


@pytest.mark.parametrize("path", sorted(CAPTURES.glob("*.jsonl")), ids=lambda path: path.stem)
def test_a_receiver_can_move_between_any_two_requests(path):
    staying, moving = Receiver(), Receiver(moves=True)
    for at, request in enumerate(one_by_one(exports_in(path))):
        given = SIGNALS[next(iter(request))], json.dumps(request).encode()
        assert moving.receive(*given, is_json=True, received_at=at) == staying.receive(
            *given, is_json=True, received_at=at
        )


def note_process(seen, number):
    seen.append((number, os.getpid()))
    return list(seen)


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "hangs"])
def test_the_object_follows_the_load_and_is_replaced_if_its_worker_fails(monkeypatch, fate):
    monkeypatch.setattr(offload, "spare_cores", lambda: 1)
    monkeypatch.setattr(offload, "LOAD_WINDOW_S", 0.01)

    async def until(condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.01)

    async def start_worker():
        monkeypatch.setattr(offload, "IDLE_AFTER_S", 600)
        for _ in range(3):
            held._add_load(1.0)
        await until(lambda: held.worker)
        return held.worker.pid

    async def scenario():
        job, here = asyncio.create_task(held.follow_load()), os.getpid()
        await held.call(note_process, 0)
        there = await start_worker()
        await asyncio.gather(*(held.call(note_process, number) for number in (1, 2)))
        monkeypatch.setattr(offload, "IDLE_AFTER_S", 0)
        await until(lambda: not held.worker and not held._is_busy.is_set())
        assert await held.call(note_process, 3) == [(0, here), (1, there), (2, there), (3, here)]

        os.kill(await start_worker(), fate)
        monkeypatch.setattr(offload, "HUNG_AFTER_S", 0.01 if fate == signal.SIGSTOP else 600)
        with pytest.raises(WorkerFailed):
            await held.call(note_process, 4)
        assert await held.call(note_process, 4) == [(4, here)]
        job.cancel()
        await asyncio.wait([job])

    held = Offloaded(list, "test")
    asyncio.run(scenario())
