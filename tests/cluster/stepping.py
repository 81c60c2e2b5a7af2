"""Step two replicas through their evaluation loops, and hold one's transaction open."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from headway.storage import replicas
from headway.storage.concurrency import shares
from tests.live import until


def poll(server, *, is_busy=False):
    """Do one round of the evaluation loop, and return the operations that it tried."""
    server.evaluator.tick(server.now)
    pieces = server.evaluator.plan(server.now, is_busy=is_busy)
    for piece in pieces:
        server.evaluator.evaluate(piece, server.now)
    return sorted(name for piece in pieces for name in piece.values())


def advance(servers, by_s):
    for server in servers:
        server.now += by_s


def heard_by(server):
    """Return a list of the runs that the server's subscribers get from now on."""
    heard = []
    server.evaluator.subscribers.after_commit["test"] = lambda each, _: heard.extend(run.id for run in each.runs) or ()
    return heard


@contextmanager
def evaluating(server):
    """Evaluate what is due, and commit only when the block ends."""
    is_open, may_commit = Event(), Event()

    def pause(*_):
        is_open.set()
        may_commit.wait(30)

    server.evaluator.subscribers.in_transaction["pause"] = pause
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(server.evaluator.evaluate, server.evaluator.due(server.now), server.now)
        try:
            assert is_open.wait(30)
            yield
        finally:
            may_commit.set()
    del server.evaluator.subscribers.in_transaction["pause"]
    assert done.result()


@contextmanager
def holding(server, *operations):
    with server.database.transaction() as connection:
        replicas.lock_operations(connection, operations)
        yield connection


def slots_held(database):
    with database.transaction() as connection:
        return len(connection.execute(shares._HELD_SLOTS).all())


def until_one_waits(server):
    waiting = "select count(*) from pg_locks where not granted"
    until(lambda: server.query(lambda connection: connection.exec_driver_sql(waiting).scalar()))
