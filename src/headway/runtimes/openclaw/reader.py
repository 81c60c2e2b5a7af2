"""Read an OpenClaw state folder as one log: its sessions wait on each other, and share a gateway."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from headway.model.events import Instant
from headway.model.records import AddressedTerminal, Terminal
from headway.runtimes.api import Batch, Environment, File
from headway.runtimes.openclaw import JOB_HISTORY, OPEN_SESSION
from headway.runtimes.openclaw.agent_folders import moved_databases
from headway.runtimes.openclaw.cron import Cron
from headway.runtimes.openclaw.entries import Entry
from headway.runtimes.openclaw.gateway import Gateway
from headway.runtimes.openclaw.layout import AGENT_DATABASE, STATE_DATABASE, absolute, agent_in, agent_of
from headway.runtimes.openclaw.links import Sessions
from headway.runtimes.openclaw.run import OpenClawRun
from headway.runtimes.openclaw.session import UNKNOWN_AGENT, Session
from headway.runtimes.openclaw.state import NEWEST_STATE_SCHEMA, State, TurnEnd, read_state
from headway.runtimes.openclaw.stores import JsonlStore, Listing, SqliteStore, Store
from headway.runtimes.resume import resume_command
from headway.runtimes.stores.database import StoreError, idle_signature, open_database
from headway.runtimes.stores.faults import StoreFaults, mark_uncertain
from headway.runtimes.tail import BoundedReader

# The gateway's records are not written in the order of their times.
REREAD_S = 600.0
RETRY_FOLLOWS_WITHIN_S = 60.0
SUSPENDED_AFTER_S = 120.0


class StateFolderReader(BoundedReader):
    def __init__(self, folder: Path, environment: Environment, since: Callable[[], Instant]) -> None:
        super().__init__(environment)
        self._folder, self._since = folder, since
        self._state_file: File | None = None
        self._wants_all = False
        """The state database was asked for, and not only some of its sessions."""
        self._stores: dict[Path, Store] = {}
        self._store_of: dict[str, Store] = {}
        self._sessions, self._cron = Sessions(self._batch), Cron(self._batch)
        self._gateway = Gateway(environment.is_alive)
        self._faults = StoreFaults(self._batch)
        self._busy: dict[str, Session] = {}
        """The sessions that `settle` has to look at."""
        self._state_read_to: Instant = 0.0
        self._state_signature: object = None
        self._state_problems: set[str] = set()
        self._settled_at: Instant | None = None
        self._was_just_read = False

    def add(self, file: File) -> None:
        path = absolute(file.path)
        if path.suffix != ".sqlite":
            self._jsonl_store(File(file.path.parent, str(Path(file.name).parent)), agent_of(path)).add(file)
        elif "agent" not in path.name:
            self._state_file, self._wants_all = self._state_file or file, True
        elif path not in self._stores:
            self._stores[path] = SqliteStore(file, agent_of(path) or UNKNOWN_AGENT, self._batch)

    def _jsonl_store(self, folder: File, agent: str | None) -> JsonlStore:
        store = self._stores.setdefault(absolute(folder.path), JsonlStore(folder, agent or UNKNOWN_AGENT, self._batch))
        assert isinstance(store, JsonlStore)
        return store

    def _discover(self) -> None:
        if self._state_file is None and (path := self._folder / STATE_DATABASE).exists():
            self._state_file = File(path, str(path))
        if self._wants_all:
            for path in [
                *sorted(self._folder.glob(f"agents/*/agent/{AGENT_DATABASE}")),
                *moved_databases(self._folder),
            ]:
                self.add(File(path, str(path)))
            for path in sorted(self._folder.glob("agents/*/sessions")):
                self._jsonl_store(File(path, str(path)), path.parent.name).wants_all = True
        for path, store in list(self._stores.items()):
            if not path.exists():
                self._faults.read_succeeded(store.file, None)
                del self._stores[path]

    def _scan(self) -> Iterator[None]:
        self._discover()
        # The state first: by the time that it records a turn's end, the transcript holds all of that turn.
        state = self._read_state()
        turn_ends = yield from self._scan_stores()
        for session in self._busy.values():
            self._sessions.link(session)
        for end in sorted([*state.turn_ends, *turn_ends], key=lambda end: (end.is_summary, end.at)):
            self._sessions.apply_turn_end(end)
        self._sessions.apply_approvals(state.approvals)
        self._link_firings()
        if not self._faults.unread:
            times = [end.at for end in state.turn_ends] + [firing.at for firing in state.firings]
            self._state_read_to = max([self._state_read_to, *times])
        self._was_just_read = True

    def _read_state(self) -> State:
        if self._state_file is None:
            return State()
        previous, self._state_signature = self._state_signature, idle_signature(self._state_file)
        if previous and previous == self._state_signature and not self._faults.unread:
            return self._gateway.state
        try:
            with open_database(self._state_file) as database:
                state = read_state(database, max(self._since(), self._state_read_to - REREAD_S))
                self._faults.read_succeeded(self._state_file, database.version_fault(NEWEST_STATE_SCHEMA))
        except StoreError as error:
            self._faults.read_failed(self._state_file, str(error))
            return State()
        self._gateway.state = state
        self._cron.update(state)
        for problem in state.problems:
            if problem not in self._state_problems:
                self._batch.report(self._state_file, None, problem)
        self._state_problems = set(state.problems)
        alive_at = [boot.at for boot in state.boots] + ([state.lease.renewed_at] if state.lease else [])
        self._batch.advance_to(*alive_at)
        return state

    def _scan_stores(self) -> Generator[None, None, list[TurnEnd]]:
        """Read the new entries of every session, and return the turn ends that the stores record."""
        turn_ends: list[TurnEnd] = []
        listed: set[str] = set()
        # Agents other than the main one mostly do its subagents' work, which is best read before their parents.
        for store in sorted(self._stores.values(), key=lambda store: store.agent == "main"):
            try:
                with ExitStack() as cleanup:
                    listings = store.sessions(self._since(), cleanup)
                    # Newest first, so that a parent's stop is read knowing whether its subagents were done by then.
                    for listing in sorted(listings, key=lambda listing: -listing.began_at):
                        yield from self._scan_session(store, listing)
            except StoreError as error:
                self._faults.read_failed(store.file, str(error))
                listed |= {id for id, its_store in self._store_of.items() if its_store is store}
            else:
                self._faults.read_succeeded(store.file, store.version_fault)
                listed |= {listing.id for listing in listings}
                turn_ends += [listing.end for listing in listings if listing.end] + store.turn_ends
        for id in self._sessions.by_id.keys() - listed - self._busy.keys():
            self._sessions.forget(self._sessions.by_id[id])
            del self._store_of[id]
        return turn_ends

    def _scan_session(self, store: Store, listing: Listing) -> Iterator[None]:
        session = self._sessions.by_id.get(listing.id)
        if session is None:
            # Where a database's folder does not name its agent, a session's key does.
            is_moved = store.agent == UNKNOWN_AGENT and absolute(store.file.path) in moved_databases(self._folder)
            agent = (is_moved and agent_in(listing.key)) or store.agent
            session = self._sessions.by_id[listing.id] = Session(
                listing.id, agent, self._batch, self._sessions.had_ended, self._cron.name_of
            )
        self._store_of[listing.id] = store
        session.label = listing.label or session.label
        session.titles.set_title(listing.label)
        if listing.key and listing.key != session.key:
            self._sessions.set_key(session, listing.key)
        if listing.scan:
            self._busy[session.id] = session
            yield from listing.scan(partial(_handle, session))

    def _link_firings(self, now: Instant = 0.0) -> None:
        runs = (run for session in self._sessions.by_id.values() for run in session.runs.values() if run.job_id)
        self._cron.link(runs, sees_all=self._wants_all and not self._faults.unread, now=now)

    def settle(self, now: Instant) -> Batch:
        if self._settled_at is not None and now > self._settled_at + SUSPENDED_AFTER_S:
            self._gateway.resumed_at = now
        # A lock is released without any change to the file.
        if self._faults.unread and not self._was_just_read:
            for _ in self._scan():
                pass
        self._was_just_read = False
        for file, fault in self._faults.by_file.items():
            self._faults.mark(file, self._runs_that_depend_on(file, latest_too=not fault.is_transient), now)
        # What could not be read may be the very sign of life, or the very firing, that seems to be missing.
        unread = self._faults.unread
        is_blind = self._state_file in unread
        unsettled = bool(unread)
        alive = self._gateway.is_alive() if self._busy else None
        for session in list(self._busy.values()):
            if self._store_of[session.id].file not in unread:
                unsettled |= self._settle_session(session, now, alive=alive, sees_gateway=not is_blind)
        if self._wants_all and not is_blind:
            self._link_firings(now)
            for run in self._cron.placeholders.values():
                unsettled |= self._gateway.check_liveness(run, None, now)
            unsettled |= self._cron.find_missed(self._gateway, now)
        self._settled_at = now if unsettled else None
        return self._batch.build(unsettled=unsettled)

    def _settle_session(self, session: Session, now: Instant, *, alive: bool | None, sees_gateway: bool) -> bool:
        unsettled = False
        for run in list(session.unfinished):
            self._sessions.release_claim(run, self._gateway.state.undelivered)
            if run.error and alive and now < run.last_at + RETRY_FOLLOWS_WITHIN_S:
                unsettled = True
            elif run.error:
                run.confirm_failure()
            elif run.is_working and sees_gateway:
                unsettled |= self._gateway.check_liveness(run, self._store_of[session.id].lock_holder(session.id), now)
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
            return Terminal(self._cron.name_of(job_id), pid, alive, resume_command(JOB_HISTORY, job_id))
        resume = resume_command(OPEN_SESSION, session.key)
        return AddressedTerminal(None, pid, alive, resume, address=session.key)

    def _runs_that_depend_on(self, file: File, *, latest_too: bool) -> Iterator[OpenClawRun]:
        """Yield the unfinished runs that the file would say more of, and optionally each session's and job's latest."""
        latest: dict[str, OpenClawRun] = {}
        for session in self._sessions.by_id.values():
            if file in (self._state_file, self._store_of[session.id].file) and (run := session.current):
                yield from (run for run in session.unfinished if run.ended_at is None)
                series = run.job_id or session.key or session.id
                latest[series] = max(run, latest.get(series, run), key=lambda run: run.began_at)
        yield from self._cron.placeholders.values()
        if latest_too:
            yield from latest.values()


def _handle(session: Session, entry: Entry | None) -> None:
    if entry:
        session.handle(entry)
    elif session.current and session.current.in_turn:
        mark_uncertain(session.current, "a row of its transcript", session.current.last_at)
