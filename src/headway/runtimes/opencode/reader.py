"""Read a store of OpenCode's sessions as one log, and add what its processes and their log show."""

import os
import time
from collections.abc import Callable, Container, Iterator
from pathlib import Path

from headway.model import events as ev
from headway.model.records import Terminal
from headway.runtimes.api import Batch, BatchBuilder, Environment, File
from headway.runtimes.builder import RunBuilder
from headway.runtimes.opencode import RESUME
from headway.runtimes.opencode.liveness import Liveness
from headway.runtimes.opencode.permissions import Prompts
from headway.runtimes.opencode.process_log import ProcessLog
from headway.runtimes.opencode.session import Session
from headway.runtimes.opencode.stores import Listing, Store
from headway.runtimes.resume import resume_command
from headway.runtimes.stores.database import StoreError
from headway.runtimes.stores.faults import StoreFaults
from headway.runtimes.tail import BoundedReader

# A step is logged just before its message is created.
LOGGED_WITHIN_S = 60.0
# So that a check as of the log's last time finds no process gone.
GONE_AFTER_S = 2.0
# Processes say nothing about a time that is further from the present than this.
PRESENT_S = 60.0
WATCHED_FOR_S = 24 * 3600.0


class StoreReader(BoundedReader):
    def __init__(
        self,
        environment: Environment,
        open_store: Callable[[File, BatchBuilder], Store],
        since: Callable[[], ev.Instant] = float,
        log: Path | None = None,
        *,
        sees_processes: bool = False,
        tags: Container[str] | None = None,
    ) -> None:
        """`since` says what is recent. With `tags`, only the sessions of the processes with those tags are read."""
        super().__init__(environment)
        self._open_store, self._next_since, self._since = open_store, since, since()
        self._log, self._sees_processes, self._tags = ProcessLog(log), sees_processes, tags
        self._store: Store | None = None
        self._sessions: dict[str, Session] = {}
        self._listed: dict[str, Listing] = {}
        self._signature: object = None
        self._was_just_read = False
        self._faults = StoreFaults(self._batch)
        self._unreadable: set[str] | None = set()
        """The sessions that the last scan could not read, or None if it could read none."""
        self._prompts: dict[RunBuilder, Prompts] = {}
        self._liveness: Liveness | None = None
        self._found_dead: dict[RunBuilder, ev.Instant] = {}
        """The open turns whose process has gone, each with the time of its last write."""

    def add(self, file: File) -> None:
        if self._store is None:
            self._store = self._open_store(file, self._batch)
            if self._sees_processes and self._log.path:
                self._liveness = Liveness(file.path.resolve(), self._log.path, self._batch.environment.is_alive)
        self._store.add(file)

    def _scan(self) -> Iterator[None]:
        store, self._was_just_read = self._store, True
        if store is None or ((signature := store.signature()) and signature == self._signature and not self._tags):
            return
        faults: dict[str, str] = {}
        try:
            with store.opened():
                listings = self._wanted(store.sessions(self._since))
                # Oldest first, so that a subagent finds the run that started it.
                for listing in sorted(listings, key=lambda listing: (listing[0].time.created, listing[0].id)):
                    try:
                        yield from self._scan_session(listing, store)
                    except StoreError as error:
                        faults[listing[0].id] = str(error)
        except StoreError as error:
            self._unreadable = None
            self._faults.read_failed(store.file, str(error))
            return
        self._forget(self._sessions.keys() - {info.id for info, _ in listings})
        self._unreadable = set(faults)
        if faults:
            self._faults.read_failed(store.file, next(iter(faults.values())))
        else:
            self._faults.read_succeeded(store.file, None)
            self._signature, self._since = signature, self._next_since()

    def _wanted(self, listings: list[Listing]) -> list[Listing]:
        if self._tags is None:
            return listings
        self._log.read()
        logged = ((each, self._log.process_of(each[0].id, self._since)) for each in listings)
        return [each for each, by in logged if each[0].id in self._sessions or (by and by.tag in self._tags)]

    def _scan_session(self, listing: Listing, store: Store) -> Iterator[None]:
        info = listing[0]
        if (session := self._sessions.get(info.id)) is None:
            session = self._sessions[info.id] = Session(info, self._sessions.get(info.parent or ""), self._batch)
        if session.has_unread or listing != self._listed.get(info.id):
            self._listed[info.id] = listing
            yield from session.read(info, store)
            self._publish_terminal(session)
        if session.in_turn and (at := session.abandoned_at):
            session.close("process_ended", at)

    def _forget(self, ids: set[str]) -> None:
        for id in ids:
            session = self._sessions.pop(id)
            if session.in_turn and session.info.time.updated >= self._since * 1000:
                session.close("session_deleted")
            del self._listed[id]

    def settle(self, now: ev.Instant) -> Batch:
        # A lock is released without any change to the file.
        if self._faults.unread and not self._was_just_read:
            self._read_all()
        working = {each.run: each for each in self._sessions.values() if each.run and each.in_turn}
        unread = [run for run, each in working.items() if self._unreadable is None or each.info.id in self._unreadable]
        for file in self._faults.unread:
            self._faults.mark(file, unread, now)
        self._prompts = {run: each for run, each in self._prompts.items() if run in working}
        self._found_dead = {run: at for run, at in self._found_dead.items() if run in working}
        if any(working[run].active_at > at for run, at in self._found_dead.items()):
            # A turn that goes on after its process was found dead runs where this host cannot look.
            self._liveness, self._found_dead = None, {}
        watched = {
            run: session
            for run, session in working.items()
            if not (run in unread or run in self._found_dead or session.abandoned_at)
            and now < session.active_at + WATCHED_FOR_S
        }
        if watched:
            self._log.read()
        gone = {run: each.active_at for run, each in watched.items() if self._settle_turn(each, run, now)}
        if gone:
            # A process that has just exited may have ended its turn since the last scan.
            self._read_all()
        for run, active_at in gone.items():
            if run.in_turn and watched[run].active_at == active_at and not self._faults.unread:
                self._found_dead[run] = active_at
                run.mark(ev.ContactFailed, at=now, note=f"{active_at:.3f}", after=run.last)
        self._was_just_read = False
        return self._batch.build(unsettled=bool(self._faults.unread or watched.keys() - self._found_dead.keys()))

    def _read_all(self) -> None:
        for _ in self._scan():
            pass

    def _settle_turn(self, session: Session, run: RunBuilder, now: ev.Instant) -> bool:
        """Note an open turn's permission prompts, and return whether its process has gone."""
        began_at = session.latest.created_at if session.latest else run.last_at
        logged = self._log.process_of(session.info.id, began_at - LOGGED_WITHIN_S)
        if session.reply:
            prompts = self._prompts.setdefault(run, Prompts(is_unattended=session.is_unattended))
            prompts.update(session.reply.open_calls, run, logged, now)
        # A session whose folder is missing here ran on another host, or in a container.
        if not (self._liveness and abs(time.time() - now) <= PRESENT_S and os.path.isdir(str(session.info.directory))):
            return False
        owners = self._liveness.owners(logged.tag if logged else None)
        self._publish_terminal(session, next((each.process.pid for each in owners or () if logged and each.tags), None))
        return owners == [] and now >= session.active_at + GONE_AFTER_S

    def _publish_terminal(self, session: Session, pid: int | None = None) -> None:
        if session.run and not session.info.parent:
            resume = resume_command(RESUME, session.info.id)
            self._batch.terminals[session.info.id] = Terminal(None, pid, True if pid else None, resume)
