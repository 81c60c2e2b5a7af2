import asyncio
from types import SimpleNamespace

from headway.cluster.leader import Leadership


def test_a_job_stops_with_the_server_even_while_the_lead_is_changing_hands():
    async def stop_during_handover():
        leadership = Leadership(SimpleNamespace(is_shared=False))
        began, winding_down = asyncio.Event(), asyncio.Event()

        async def lead():
            try:
                began.set()
                await asyncio.Event().wait()
            finally:
                winding_down.set()
                await asyncio.Event().wait()

        job = asyncio.create_task(leadership.job(lead)())
        await began.wait()
        leadership._set(False)
        await winding_down.wait()
        job.cancel()
        await asyncio.wait([job], timeout=5)
        return job.cancelled()

    assert asyncio.run(stop_during_handover())
