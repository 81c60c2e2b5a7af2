"""One OpenClaw state folder, read as one log: its sessions wait on each other, and share a gateway."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from headway.model.events import Instant
from headway.model.records import Problem, Terminal
from headway.runtimes.api import Batch, BatchBuilder, Environment, File
from headway.runtimes.openclaw.cron import Cron, history_command
from headway.runtimes.openclaw.database import Unreadable, reading, resting_mark
from headway.runtimes.openclaw.entries import Entry
from headway.runtimes.openclaw.gateway import Gateway
from headway.runtimes.openclaw.layout import AGENT_DATABASE, STATE_DATABASE, absolute, agent_of
from headway.runtimes.openclaw.links import Links
from headway.runtimes.openclaw.session import UNKNOWN_AGENT, Neighbours, Session
from headway.runtimes.openclaw.state import NEWEST_STATE_SCHEMA, Ending, State, read_state
from headway.runtimes.openclaw.stores import JsonlStore, Listing, SqliteStore, Store
from headway.runtimes.openclaw.turn import Run
from headway.runtimes.openclaw.unreadable import Doubts, doubt

# The gateway's records are not written in the order of their times.
REREAD_S = 600.0
RETRY_FOLLOWS_WITHIN_S = 60.0
SUSPENDED_AFTER_S = 120.0


class StateFolderReader:
    def __init__(self, folder: Path, environment: Environment, since: Callable[[], Instant]) -> None:
        batch = BatchBuilder(environment)
        self._folder, self._batch, self._since = folder, batch, since
        self._state_file: File | None = None
        self._is_whole = False
        """Its state database was asked for, and not only some of its sessions."""
        self._stores: dict[Path, Store] = {}
        self._store_of: dict[str, Store] = {}
        self._links, self._gateway, self._cron = Links(batch), Gateway(batch), Cron(batch)
        self._doubts = Doubts(batch)
        self._neighbours = Neighbours(self._links.had_ended, self._cron.name_of)
        self._busy: dict[str, Session] = {}
        self._state_read_to: Instant = 0.0
        self._state_mark: object = None
        self._faults: set[str] = set()
        self._settled_at: Instant | None = None
        self._is_fresh = False

    def add(self, file: File) -> None:
        path = absolute(file.path)
        if path.suffix != ".sqlite":
            self._jsonl_store(File(file.path.parent, str(Path(file.name).parent)), agent_of(path)).add(file)
        elif "agent" not in path.name:
            self._state_file, self._is_whole = self._state_file or file, True
        elif path not in self._stores:
            self._stores[path] = SqliteStore(file, agent_of(path) or UNKNOWN_AGENT, self._batch)

    def _jsonl_store(self, folder: File, agent: str | None) -> JsonlStore:
        store = self._stores.setdefault(absolute(folder.path), JsonlStore(folder, agent or UNKNOWN_AGENT, self._batch))
        assert isinstance(store, JsonlStore)
        return store

    def _discover(self) -> None:
        if self._state_file is None and (path := self._folder / STATE_DATABASE).exists():
            self._state_file = File(path, str(path))
        if self._is_whole:
            for path in sorted(self._folder.glob(f"agents/*/agent/{AGENT_DATABASE}")):
                self.add(File(path, str(path)))
            for path in sorted(self._folder.glob("agents/*/sessions")):
                self._jsonl_store(File(path, str(path)), path.parent.name).is_whole = True
        for path, store in list(self._stores.items()):
            if not path.exists():
                self._doubts.read(store.file, None)
                del self._stores[path]

    # Reading

    def read(self) -> Batch:
        self._read()
        return self._batch.build()

    def _read(self) -> None:
        self._discover()
        # The state first: by the time that it records a turn's end, the transcript holds all of that turn.
        state = self._read_state()
        endings = self._read_sessions()
        for session in self._busy.values():
            self._links.join(session)
        for ending in sorted([*state.endings, *endings], key=lambda ending: (ending.is_summary, ending.at)):
            self._links.end(ending)
        self._links.approve(state.approvals)
        self._link_firings()
        if not self._doubts.may_pass:
            times = [ending.at for ending in state.endings] + [firing.at for firing in state.firings]
            self._state_read_to = max([self._state_read_to, *times])
        self._is_fresh = True

    def _read_state(self) -> State:
        if self._state_file is None:
            return State()
        mark, self._state_mark = self._state_mark, resting_mark(self._state_file)
        if mark and mark == self._state_mark and not self._doubts.may_pass:
            return self._gateway.state
        try:
            with reading(self._state_file) as database:
                state = read_state(database, max(self._since(), self._state_read_to - REREAD_S))
                self._doubts.read(self._state_file, database.newness(NEWEST_STATE_SCHEMA))
        except Unreadable as error:
            self._doubts.unreadable(self._state_file, str(error))
            return State()
        self._gateway.state = state
        self._cron.take(state)
        self._batch.problems += [Problem(self._state_file.name, None, f) for f in state.faults if f not in self._faults]
        self._faults = set(state.faults)
        alive_at = [boot.at for boot in state.boots] + ([state.lease.renewed_at] if state.lease else [])
        self._batch.latest = max([self._batch.latest, *alive_at])
        return state

    def _read_sessions(self) -> list[Ending]:
        endings: list[Ending] = []
        listed: set[str] = set()
        # Agents other than the main one mostly do its subagents' work, which is best read before their parents.
        for store in sorted(self._stores.values(), key=lambda store: store.agent == "main"):
            try:
                with ExitStack() as cleanup:
                    listings = store.sessions(self._since(), cleanup)
                    # Newest first, so that a parent's stop is read knowing whether its subagents were done by then.
                    for listing in sorted(listings, key=lambda listing: -listing.began_at):
                        self._read_session(store, listing)
            except Unreadable as error:
                self._doubts.unreadable(store.file, str(error))
                listed |= {id for id, its_store in self._store_of.items() if its_store is store}
            else:
                self._doubts.read(store.file, store.newness)
                listed |= {listing.id for listing in listings}
                endings += [listing.ending for listing in listings if listing.ending] + store.endings
        for id in self._links.sessions.keys() - listed - self._busy.keys():
            self._links.forget(self._links.sessions[id])
            del self._store_of[id]
        return endings

    def _read_session(self, store: Store, listing: Listing) -> None:
        session = self._links.sessions.get(listing.id)
        if session is None:
            session = self._links.sessions[listing.id] = Session(listing.id, store.agent, self._batch, self._neighbours)
        self._store_of[listing.id] = store
        session.label = listing.label or session.label
        if listing.key and listing.key != session.key:
            self._links.name(session, listing.key)
        if listing.read:
            self._busy[session.id] = session
            listing.read(partial(_take, session))

    def _link_firings(self, now: Instant = 0.0) -> None:
        runs = (run for session in self._links.sessions.values() for run in session.runs.values() if run.job_id)
        self._cron.link(runs, sees_all=self._is_whole and not self._doubts.may_pass, now=now)

    # Time

    def settle(self, now: Instant) -> Batch:
        if self._settled_at is not None and now > self._settled_at + SUSPENDED_AFTER_S:
            self._gateway.watched_since = now
        # A lock is released without any change to the file.
        if self._doubts.may_pass and not self._is_fresh:
            self._read()
        self._is_fresh = False
        for file, trouble in self._doubts.troubles.items():
            self._doubts.mark(file, self._resting_on(file, latest_too=not trouble.may_pass), now)
        # What could not be read may be the very sign of life, or the very firing, that seems to be missing.
        unread = {file for file, trouble in self._doubts.troubles.items() if trouble.may_pass}
        is_blind = self._state_file in unread
        unsettled = self._doubts.may_pass
        alive = self._gateway.is_alive() if self._busy else None
        for session in list(self._busy.values()):
            if self._store_of[session.id].file not in unread:
                unsettled |= self._settle_session(session, now, alive=alive, sees_gateway=not is_blind)
        if self._is_whole and not is_blind:
            self._link_firings(now)
            for run in self._cron.launching.values():
                unsettled |= self._gateway.look_after(run, None, now)
            unsettled |= self._cron.find_missed(self._gateway, now)
        self._settled_at = now if unsettled else None
        return self._batch.build(unsettled=unsettled)

    def _settle_session(self, session: Session, now: Instant, *, alive: bool | None, sees_gateway: bool) -> bool:
        unsettled = False
        for run in list(session.unfinished):
            self._links.release(run, self._gateway.state.undelivered)
            if run.error and alive and now < run.last_at + RETRY_FOLLOWS_WITHIN_S:
                unsettled = True
            elif run.error:
                run.give_up()
            elif run.is_at_work and sees_gateway:
                unsettled |= self._gateway.look_after(run, self._store_of[session.id].holder(session.id), now)
            if run.ended_at and not run.error:
                del session.unfinished[run]
                self._gateway.forget(run)
        if not session.is_subagent:
            self._batch.terminals[session.id] = self._terminal(session, alive)
        if not (session.unfinished or session.spawned or session.sends):
            del self._busy[session.id]
        return unsettled

    def _terminal(self, session: Session, alive: bool | None) -> Terminal:
        process, job_id = self._gateway.process, session.id in session.runs and session.runs[session.id].job_id
        pid = process.pid if process else None
        if job_id:
            return Terminal(self._cron.name_of(job_id), pid, alive, history_command(job_id))
        return Terminal(None, pid, alive, session.key and f"openclaw tui --session {shlex.quote(session.key)}")

    def _resting_on(self, file: File, *, latest_too: bool) -> Iterator[Run]:
        """The unfinished runs that the file would say more of, and if asked the latest of each session and job."""
        latest: dict[str, Run] = {}
        for session in self._links.sessions.values():
            if file in (self._state_file, self._store_of[session.id].file) and (run := session.current):
                yield from (run for run in session.unfinished if run.ended_at is None)
                series = run.job_id or session.key or session.id
                latest[series] = max(run, latest.get(series, run), key=lambda run: run.began_at)
        yield from self._cron.launching.values()
        if latest_too:
            yield from latest.values()


def _take(session: Session, entry: Entry | None) -> None:
    if entry:
        session.take(entry)
    elif session.current and session.current.in_turn:
        doubt(session.current, "a row of its transcript", session.current.last_at)
