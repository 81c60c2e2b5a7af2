"""Tell whether the process behind an open turn is still there. A transcript reads the same either way."""

import platform
from collections.abc import Callable
from math import inf

from headway.model import events as ev
from headway.model.records import Process
from headway.runtimes.openclaw.run import TICK_S, OpenClawRun
from headway.runtimes.openclaw.state import Boot, Lease, State

# The lease is renewed twice a minute.
LEASE_OVERDUE_S = 60.0
HEARTBEAT_EVERY_S = 60.0
# Without an end to them, heartbeats would keep a forgotten turn in attention for good.
HEARTBEATS_FOR_S = 24 * 3600.0


class Gateway:
    def __init__(self, is_alive: Callable[[Process], bool | None]) -> None:
        self.state = State()
        self.resumed_at = -inf
        """When Headway last came back from being suspended. The gateway is likely to have slept as well."""
        self._is_alive = is_alive
        self._found_dead: dict[Process, ev.Instant] = {}
        self._heartbeat_at: dict[OpenClawRun, ev.Instant] = {}
        self._pids_are_foreign = False

    @property
    def process(self) -> Process | None:
        lease, boots = self.state.lease, self.state.boots
        return lease.process if lease else boots[-1].process if boots else None

    @property
    def was_stopped(self) -> bool:
        return bool(self.state.boots and self.state.boots[-1].ended_at)

    def is_alive(self, process: Process | None = None) -> bool | None:
        """Return None where a process id proves nothing, as for a gateway on another host or in a container."""
        process, lease = process or self.process, self.state.lease
        if process is None or self._pids_are_foreign or (lease and lease.host not in (None, platform.node())):
            return None
        return self._is_alive(process)

    def check_liveness(self, run: OpenClawRun, holder: Process | None, now: ev.Instant) -> bool:
        """Note what is known of the process behind an open turn. Return whether it may still be working."""
        boot, lease = self._boot_of(run), self.state.lease
        if lease and not (lease.at <= run.last_at and run.turn_began_at < lease.expires_at):
            lease = None
        gone_at = self._replaced_at(boot, lease)
        if run.superseded_at < (gone_at or inf):
            run.note_end(ev.Closed, run.superseded_at, "superseded")
            return False
        process = holder or (lease.process if lease else boot.process if boot else None)
        alive = None if gone_at or process is None else self._probe(process, run, now)
        if lease and not gone_at:
            if alive is False and now < lease.renewed_at + LEASE_OVERDUE_S:
                alive = None
            elif not alive and now >= max(lease.expires_at, self.resumed_at + LEASE_OVERDUE_S):
                gone_at = lease.expires_at
        if gone_at or alive is False:
            self._heartbeat_at.pop(run, None)
            at = max(gone_at or now, run.last_at + TICK_S)
            run.mark(ev.ContactFailed, at=at, note=f"{run.last_at:.3f}:{lease and lease.renewed_at}")
            return False
        # A live process that has stopped renewing its lease is not showing life.
        self._heartbeat(run, lease.renewed_at if lease else now if alive else 0.0)
        return bool(lease or alive) and now < run.last_at + HEARTBEATS_FOR_S

    def forget(self, run: OpenClawRun) -> None:
        self._heartbeat_at.pop(run, None)

    def _boot_of(self, run: OpenClawRun) -> Boot | None:
        """Return the gateway process that ran the turn. A turn can also run in a command of its own."""
        boot = next((boot for boot in reversed(self.state.boots) if boot.at <= run.last_at), None)
        return boot if boot and (boot.ended_at or inf) > run.turn_began_at else None

    def _replaced_at(self, boot: Boot | None, lease: Lease | None) -> ev.Instant | None:
        """Return when that gateway process stopped, or another took its place."""
        if boot is None:
            return None
        at = boot.ended_at or next((later.at for later in self.state.boots if later.at > boot.at), None)
        outlived_it = at and not boot.ended_at and lease and lease.at <= boot.at and lease.renewed_at > at
        return None if outlived_it else at

    def _probe(self, process: Process, run: OpenClawRun, now: ev.Instant) -> bool | None:
        # A process that goes on writing after it was found dead has its id from a container.
        self._pids_are_foreign |= run.last_at > self._found_dead.get(process, inf)
        alive = self.is_alive(process)
        if alive is False:
            self._found_dead.setdefault(process, now)
        return alive

    def _heartbeat(self, run: OpenClawRun, at: ev.Instant) -> None:
        previous = max(run.last_at, self._heartbeat_at.get(run, 0.0))
        if previous + HEARTBEAT_EVERY_S <= at < run.last_at + HEARTBEATS_FOR_S:
            self._heartbeat_at[run] = at
            run.heartbeat(at=at, note=f"{at:.0f}")
