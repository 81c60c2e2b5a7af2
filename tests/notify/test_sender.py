"""The job that sends alerts, while the database comes and goes."""

import asyncio
import threading
from functools import partial

from headway.config import Config
from headway.config.schema import Channel
from headway.model.events import Failed
from headway.notify import queue, sender
from headway.server import monitor
from headway.server.app import App
from headway.storage.database import StoreUnavailable


def test_a_lost_connection_repeats_no_message_and_keeps_the_rate_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(sender, "POLL_S", 0.001)
    monkeypatch.setattr(monitor, "STORE_RETRIED_AFTER_S", 0.001)
    monkeypatch.setattr(queue, "MESSAGES_PER_MINUTE", 2)
    app = App(tmp_path, Config(channels=(Channel(webhook="http://127.0.0.1:9"),)))
    sent, is_down, refusals = [], threading.Event(), []

    def refuse_while_down():
        if is_down.is_set():
            refusals.append(None)
            raise StoreUnavailable("the connection was dropped")

    def send(channel, message, *_):
        sent.append(message.title)
        is_down.set()

    def fail(name, pipeline, now):
        pipeline.ingestor.record([Failed(id="1", run=name, operation=name, source="sdk", observed_at=now)])
        pipeline.evaluator.evaluate_now([name], now)

    monkeypatch.setattr(app.monitor.database, "_require_same_file", refuse_while_down)
    monkeypatch.setattr(sender, "send_or_shorten", send)

    async def timeline():
        async with asyncio.timeout(30), app.monitor.running({"alerts": app.jobs["alerts"]}):
            for name in "ab":
                await app.monitor.pipeline.call(partial(fail, name))
                while len(refusals) < 10:
                    await asyncio.sleep(0.001)
                is_down.clear()
                refusals.clear()
            await app.monitor.pipeline.call(partial(fail, "c"))
            for _ in range(50):
                await app.monitor.pipeline.call(lambda *_: None)
                await asyncio.sleep(sender.POLL_S)

    asyncio.run(timeline())
    assert sent == ["a failed", "b failed"]
