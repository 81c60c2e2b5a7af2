"""The server, its channels and the person, and the things that happen to them."""

from collections.abc import Callable
from contextlib import closing
from itertools import count
from math import inf
from pathlib import Path
from random import Random

import sqlalchemy as sa
from msgspec.structs import replace

from benchmarks.simulation.agents import TICK_S, fleet
from benchmarks.simulation.audit import READERS, Audit
from headway.config import Config
from headway.config.schema import Alerts, Channel
from headway.incidents.model import LONGEST_HOLD_S, Incident
from headway.incidents.repository import find_incidents
from headway.model.events import Event
from headway.notify.channels import Undelivered
from headway.notify.queue import LONGEST_RETRY_S
from headway.runtimes.api import Environment
from headway.runtimes.native.reader import to_event
from headway.storage.database import Database
from tests.notify.harness import AlertServer
from tests.story import EPOCH

MISHAP_EVERY_S = 100
EVENTS_IN_A_CHUNK = 40


class World:
    def __init__(self, database: Database, seed: int, duration_s: float) -> None:
        self.random, self.server, self.environment = Random(seed), AlertServer(database), Environment()
        self.agents = fleet(self.random, duration_s)
        self.audit = Audit(self.agents)
        self.now = self.skew_s = self.watching_since = 0.0
        self.back_at, self.is_asleep, self.crashes_in_flight = -inf, False, False
        self.spool, self.acknowledged_events, self.dismissed = list[Event](), 0, set[int]()
        self.addresses, self._versions = {reader: reader for reader in READERS}, count()
        self.down_until, self.reachable_since = dict.fromkeys(READERS, -inf), dict.fromkeys(READERS, -inf)
        self.corrected_at = dict.fromkeys(READERS, inf)
        self.escalate_after: float | None = None
        self._configure()

    @property
    def reading(self) -> float:
        """What the host's clock says, as an offset in the story."""
        return self.now + self.skew_s

    def tick(self, *, has_mishaps: bool) -> None:
        self._pass(TICK_S - self.now % TICK_S)
        for agent, steps in list(self.agents.items()):
            agent.now = self.now
            if next(steps, True):
                del self.agents[agent]
            rows, agent.rows = agent.rows, []
            self.spool += [to_event(row, self.environment, received_at=EPOCH + self.reading) for row in rows]
        for reader in READERS:
            if self.now >= self.corrected_at[reader]:
                self.corrected_at[reader], self.reachable_since[reader] = (
                    inf,
                    max(self.now, self.down_until[reader] + LONGEST_RETRY_S),
                )
                self._readdress(reader, "right")
        if self.now < self.back_at:
            return
        if self.back_at > self.watching_since:
            self._come_back()
        self._store(len(self.spool))
        self.audit.link(active := self.server.query(lambda connection: find_incidents(connection, active=True)))
        self._send()
        if self.now >= self.back_at:
            self.audit.check_lasting(self.watching_since, self.reachable_since)
            if has_mishaps and self.random.random() < TICK_S / MISHAP_EVERY_S:
                self._mishap(active)

    def _pass(self, seconds: float) -> None:
        self.now = self.audit.now = self.now + seconds

    def _come_back(self) -> None:
        """Start or wake the server, and give it the spool in chunks while it judges and sends."""
        (self.server.wake_at if self.is_asleep else self.server.restart)(self.reading)
        self.spool = [replace(event, observed_at=min(event.observed_at, self.server.now)) for event in self.spool]
        pause_s = min(1.0, (TICK_S - 1) * EVENTS_IN_A_CHUNK / (len(self.spool) + 1))
        while len(self.spool) > EVENTS_IN_A_CHUNK:
            self._store(EVENTS_IN_A_CHUNK)
            self._send(may_crash=False)
            self._pass(pause_s)
        self.back_at, self.watching_since = -inf, self.now

    def _store(self, number: int) -> None:
        batch, self.spool = self.spool[:number], self.spool[number:]
        self.server.store(batch)
        self.acknowledged_events += len(batch)
        self.server.wake_at(self.reading)

    def _send(self, *, may_crash: bool = True) -> None:
        queue, now = self.server.queue, self.server.now
        for channel in queue.channels_due(now):
            while taken := queue.take(channel, None, now):
                (reader,) = channel.owners
                fails = self.now < self.down_until[reader] or "typo" in (channel.webhook or "")
                self.audit.tally["failed attempts"] += fails
                if not fails:
                    self.audit.read(reader, taken[0])
                if self.crashes_in_flight and may_crash and not fails:
                    self.audit.in_flight_at_crash |= {(reader, id) for id in taken[0].incidents}
                    self.crashes_in_flight = False
                    return self._go_away(TICK_S)
                queue.finish(channel, taken, Undelivered() if fails else None, now)
        return None

    def _mishap(self, active: list[Incident]) -> None:
        choose, reader = self.random.choice, self.random.choice(READERS)
        mishaps: dict[str, Callable[[], object]] = {
            "restarts": lambda: self._go_away(choose((10, 50, 400))),
            "crashes while sending": lambda: setattr(self, "crashes_in_flight", True),
            "sleeps": lambda: self._go_away(choose((50, 400)), is_asleep=True),
            "clock steps": lambda: self._step_clock(choose((-30, -3600, -3 * 86400, 40, 3600))),
            "channel outages": lambda: self._break_channel(reader, choose((30, 200, 900))),
            "wrong addresses": lambda: self._mistype(reader, choose((60, 600))),
            "other edits": lambda: self._edit(reader),
        }
        if active:
            incident = choose(active)
            mishaps |= {
                action: lambda a=action: self._act(a, incident) for action in ("acknowledge", "snooze", "dismiss")
            }
        name = choose(list(mishaps))
        self.audit.tally[name] += 1
        mishaps[name]()

    def _go_away(self, seconds: float, *, is_asleep: bool = False) -> None:
        self.back_at, self.is_asleep = self.now + seconds, is_asleep

    def _step_clock(self, seconds: float) -> None:
        self.skew_s += seconds
        # A step forward looks like sleep, and brings the end of each snooze closer.
        silenced_until, restarts = self.audit.silenced_until, self.random.random() < 0.3
        for id, until in silenced_until.items():
            if until > self.now:
                silenced_until[id] = max(until - max(seconds, 0), self.now)
        if restarts or seconds > 0:
            self.watching_since = self.now
        (self.server.restart if restarts else self.server.wake_at)(self.reading)

    def _break_channel(self, reader: str, seconds: float) -> None:
        self.down_until[reader] = max(self.down_until[reader], self.now + seconds)
        self.reachable_since[reader] = max(self.reachable_since[reader], self.down_until[reader] + LONGEST_RETRY_S)

    def _mistype(self, reader: str, seconds: float) -> None:
        self.corrected_at[reader], self.reachable_since[reader] = self.now + seconds, inf
        self._readdress(reader, "typo")

    def _edit(self, reader: str) -> None:
        self.escalate_after = self.random.choice((None, 300.0))
        self._readdress(reader, "typo" if self.corrected_at[reader] < inf else "rotated")

    def _readdress(self, reader: str, how: str) -> None:
        self.addresses[reader] = f"{reader}-{how}-{next(self._versions)}"
        self._configure()

    def _configure(self) -> None:
        channels = (Channel(webhook=f"http://127.0.0.1:9/{self.addresses[each]}", owners=(each,)) for each in READERS)
        self.server.config = Config(channels=tuple(channels), alerts=Alerts(escalate_after=self.escalate_after))

    def _act(self, action: str, incident: Incident) -> None:
        self.audit.silenced_until[incident.id] = self.now + 300 if action == "snooze" else inf
        if action == "snooze":
            self.server.snooze(300, incident.id)
        elif action == "acknowledge":
            self.server.acknowledge(incident.id)
            self.audit.acknowledged.add(incident.id)
        else:
            self.acknowledged_events += self.server.dismiss(incident.id)
            self.dismissed.add(incident.id)
            if trouble := self.audit.agent_of(incident).trouble:
                trouble.is_dismissed = True

    def settle(self) -> None:
        """Let the agents finish and every held message go out, then check what is left."""
        self.crashes_in_flight = False
        while (
            self.agents
            or self.now <= max(self.back_at, *self.down_until.values())
            or inf in self.reachable_since.values()
        ):
            self.tick(has_mishaps=False)
        for _ in range(3):
            self._pass(LONGEST_HOLD_S)
            self.server.wait_until(self.reading)
            self._send()
        self.audit.check_end(self.dismissed)
        self.audit.tally["events acknowledged"] = self.acknowledged_events
        if (stored := self.server.stats.events) != self.acknowledged_events or self.server.problems:
            self.audit.fail(f"{stored} of {self.acknowledged_events} events are stored; {self.server.problems}")


def simulate(folder: Path, seed: int, duration_s: float) -> Audit:
    with closing(Database(folder / "headway.db")) as database:
        # No simulated crash loses the operating system's cache, so waiting for the disk would only be slow.
        sa.event.listen(
            database.engine, "connect", lambda connection, _: connection.execute("pragma synchronous = off")
        )
        database.engine.dispose()
        world = World(database, seed, duration_s)
        while world.now < duration_s:
            world.tick(has_mishaps=True)
        world.settle()
    return world.audit
