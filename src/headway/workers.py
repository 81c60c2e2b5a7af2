"""Run functions in another Python process, to use another core.

A worker is a fresh interpreter. `multiprocessing` would run the caller's script again, or fork its threads' locks.
It leaves when its socket closes, so it cannot outlive the process that started it.
"""

import gc
import io
import json
import os
import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar

from headway.model.pickling import Pickler

Result = TypeVar("Result")

_LENGTH_BYTES = 8
_START = "import json, sys; sys.path[:] = json.loads(sys.argv[1]); from headway.workers import serve; serve()"


class WorkerFailed(Exception):
    """The worker could not start or has died. What it held is gone."""


def spare_cores() -> int:
    """Return how many workers would each have a core. A frozen or embedded program has no interpreter to start."""
    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable or "").lower().startswith("python"):
        return 0
    return (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1) - 1


class Worker:
    """A process that holds one object, and calls functions on it in the order in which they were submitted."""

    def __init__(self, modules: Sequence[str] = ()) -> None:
        """It imports `modules` first, so that its first call is not slow."""
        self._socket, theirs = socket.socketpair()
        for each in (self._socket, theirs):
            each.settimeout(None)  # The caller may have set a default.
        self._unsent: SimpleQueue[bytes | None] = SimpleQueue()
        self._awaited: deque[Future[Any]] | None = deque()
        self._lock = Lock()
        command = [sys.executable, "-P", "-c", _START, json.dumps(list(map(str, sys.path)))]
        with theirs:
            try:
                # In a session of its own, Ctrl-C reaches only the process that started it.
                quiet = subprocess.DEVNULL
                self._process = subprocess.Popen(
                    command, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, start_new_session=True
                )
            except OSError as error:
                self._socket.close()
                raise WorkerFailed(error.strerror) from None
        self.pid = self._process.pid
        self._threads = [
            Thread(target=each, name="headway-worker", daemon=True) for each in (self._send, self._receive)
        ]
        for thread in self._threads:
            thread.start()
        self.started: Future[None] = self.hold_new(_import, modules)

    def hold(self, value: object) -> Future[None]:
        """Make a copy of this the object that the worker holds."""
        return self.hold_new(_itself, value)

    def hold_new(self, build: Callable[..., object], *arguments: object) -> Future[None]:
        """Make `build(*arguments)` the object that the worker holds."""
        return self._submit(True, build, arguments)

    def fetch(self) -> Future[Any]:
        """Return a copy of the object that the worker holds."""
        return self.submit(_itself)

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Queue `function(object, *arguments)`. All of it must be picklable."""
        return self._submit(False, function, arguments)

    def _submit(self, *request: object) -> Future[Any]:
        message, done = _framed(request), Future[Any]()
        done.set_running_or_notify_cancel()
        with self._lock:
            if self._awaited is None:
                done.set_exception(WorkerFailed())
            else:
                self._awaited.append(done)
                self._unsent.put(message)
        return done

    def _send(self) -> None:
        with suppress(OSError):
            while message := self._unsent.get():
                # Without the flag, a program that does not ignore SIGPIPE would die with its worker.
                self._socket.sendall(message, getattr(socket, "MSG_NOSIGNAL", 0))
                del message

    def _receive(self) -> None:
        try:
            with suppress(Exception):
                while self._awaited is not None:
                    succeeded, value = _read(self._socket)
                    (Future.set_result if succeeded else Future.set_exception)(self._awaited.popleft(), value)
                    del value
        finally:
            with self._lock:
                awaited, self._awaited = self._awaited, None
            for done in awaited or ():
                done.set_exception(WorkerFailed())

    def kill(self) -> None:
        """End the process without waiting for it. Calls that have no result yet fail."""
        self._process.kill()

    def close(self) -> None:
        """End the process at once. Calls that have no result yet fail."""
        self.kill()
        self._process.wait()
        self._unsent.put(None)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._socket.close()


def serve() -> None:
    """Be a worker, until the socket on standard input closes."""
    # Workers build many small objects that stay alive, and the garbage collector would walk them over and over.
    gc.set_threshold(50_000, 20, 100)
    connection, held = socket.socket(fileno=0), None
    with suppress(EOFError, ConnectionError):
        while True:
            builds, function, arguments = _read(connection)
            try:
                if builds:
                    held = function(*arguments)
                reply = True, None if builds else function(held, *arguments)
            except Exception as error:
                reply = False, error
            connection.sendall(_framed(reply))
            del arguments, reply
    os._exit(0)


def _import(modules: Sequence[str]) -> None:
    for module in modules:
        import_module(module)


def _itself(value: object) -> object:
    return value


def _framed(value: object) -> bytes:
    stream = io.BytesIO(bytes(_LENGTH_BYTES))
    stream.seek(_LENGTH_BYTES)
    Pickler(stream).dump(value)
    length = stream.tell() - _LENGTH_BYTES
    stream.seek(0)
    stream.write(length.to_bytes(_LENGTH_BYTES))
    return stream.getvalue()


def _read(connection: socket.socket) -> Any:
    return pickle.loads(_exactly(connection, int.from_bytes(_exactly(connection, _LENGTH_BYTES))))


def _exactly(connection: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        # In one call, since a thread must wait for the interpreter lock after each.
        if not (more := connection.recv(length - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data
