"""Read the spool without a server, and leave it as it is for the server to take."""

import os
from collections.abc import Iterator
from functools import partial

from headway.client import credentials, home, spool
from headway.model.events import Event, Instant, RunKey, Started
from headway.model.records import Problem
from headway.runtimes.api import Batch, Environment
from headway.runtimes.body_limits import TooLarge
from headway.runtimes.tail import cause_of


class Spool:
    """The files that wait in the data folder."""

    def __init__(self) -> None:
        self._data = home.data_folder()
        self._checks = spool.files(credentials.private_folder(self._data))
        self._files = spool.files(self._data)

    @property
    def key(self) -> bytes:
        """The key of the spooled fingerprints. Logs must be read with it too, or one call would look like two."""
        return (home.read_text(os.path.join(self._data, "key")) or "").encode() if self._files else b""

    def add_to(self, found: Batch, environment: Environment, now: Instant) -> int:
        """Add the spooled runs to what the logs gave, and return how many had to be left out.

        The end of a run whose start a server has taken would be judged as damaged evidence.
        """
        if not self._files:
            return 0
        events = list(self._events(found.problems, environment, now))
        runs = {_run_of(event) for event in events}
        partial_runs = runs - {_run_of(e) for e in events if isinstance(e, Started)} if self._had_server() else set()
        left_out = partial_runs - {_run_of(event) for event in found.events} if partial_runs else set()
        found.events += [event for event in events if _run_of(event) not in partial_runs]
        return len(left_out)

    def _had_server(self) -> bool:
        marks = (os.path.join(self._data, name) for name in ("headway.db", "uses-postgresql"))
        return bool(home.server_url(self._data)) or any(map(os.path.exists, marks))

    def _events(self, problems: list[Problem], environment: Environment, now: Instant) -> Iterator[Event]:
        # Imported late, so that a check with an empty spool starts faster.
        from headway.auth.authorize import Sender, admit_by_role
        from headway.auth.tokens import LOCAL_VERIFIER, LOCAL_WRITER, Principals
        from headway.server.parse_events import parse_events

        for paths, principal in ((self._files, LOCAL_WRITER), (self._checks, LOCAL_VERIFIER)):
            admit = partial(admit_by_role, Sender(principal, Principals()))
            for path in paths:
                try:
                    with open(path, "rb") as file:
                        reply, events = parse_events(file.read(), environment, now, admit, behind_s=0)
                except FileNotFoundError:
                    continue  # A server has just taken it.
                except OSError as error:
                    problems.append(Problem(path, None, cause_of(error)))
                except TooLarge as error:
                    problems.append(Problem(path, None, str(error)))
                else:
                    problems += [Problem(path, bad.line, bad.cause) for bad in sorted(reply.rejected + reply.forbidden)]
                    yield from events


def _run_of(event: Event) -> RunKey:
    return event.operation, event.run
