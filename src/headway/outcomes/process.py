"""Run a program within a time limit, and end every process that it leaves behind."""

import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from msgspec import Struct

from headway.outcomes.context import CheckContext

MAX_OUTPUT = 4 << 20
_SHOWN_LINES = 15
_POLL_S = 0.05
_WIND_DOWN_S = 0.5
_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
# Kept from the program, because a check often runs code that the agent wrote.
_SECRETS = ("HEADWAY_TOKEN", "HEADWAY_VERIFIER_TOKEN", "HEADWAY_DATABASE")


class Exit(Struct, frozen=True):
    code: int
    stdout: bytes
    stderr: bytes
    is_cut: bool
    """Only the end of the output was kept."""

    @property
    def text(self) -> str:
        return self.stdout.decode("utf-8-sig", errors="replace")

    @property
    def last_line(self) -> str:
        return self.text.strip().rpartition("\n")[2].strip()

    @property
    def both(self) -> str:
        return (self.stdout + b"\n" + self.stderr).decode(errors="replace")

    @property
    def tail(self) -> str:
        return "\n".join([line[:300] for line in self.both.splitlines() if line.strip()][-_SHOWN_LINES:])


def supervise(argv: Sequence[str], context: CheckContext, folder: Path, variables: Mapping[str, str]) -> Exit:
    """Run a user's program. Its processes end with it, even if they detach or Headway is killed."""
    supervised = [sys.executable, "-I", "-S", _SUPERVISOR, *argv]
    return execute(supervised, context, folder=folder, environment={**os.environ, **variables}, stdin=subprocess.PIPE)


def execute(
    argv: Sequence[str],
    context: CheckContext,
    *,
    environment: Mapping[str, str],
    folder: Path | None = None,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    max_output: int = MAX_OUTPUT,
) -> Exit:
    context.time_left()
    with subprocess.Popen(
        argv,
        cwd=folder,
        env={name: value for name, value in environment.items() if name not in _SECRETS},
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            return _collect(process, context, max_output)
        finally:
            if process.stdin:
                process.stdin.close()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_WIND_DOWN_S)
            _kill_group(process)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _collect(process: subprocess.Popen[bytes], context: CheckContext, max_output: int) -> Exit:
    assert process.stdout
    assert process.stderr
    stdout, stderr, is_cut = bytearray(), bytearray(), False
    with selectors.DefaultSelector() as pipes:
        pipes.register(process.stdout, selectors.EVENT_READ, stdout)
        pipes.register(process.stderr, selectors.EVENT_READ, stderr)
        while pipes.get_map():
            context.time_left()
            # A child that is still running would hold the pipes open after the program has exited.
            if has_exited := process.poll() is not None:
                _kill_group(process)
            ready = pipes.select(_POLL_S)
            if has_exited and not ready:
                break
            for pipe, _ in ready:
                if not (chunk := os.read(pipe.fd, 1 << 16)):
                    pipes.unregister(pipe.fileobj)
                pipe.data.extend(chunk)
                is_cut |= len(pipe.data) > max_output
                del pipe.data[:-max_output]
    while True:
        with suppress(subprocess.TimeoutExpired):
            return Exit(process.wait(_POLL_S), bytes(stdout), bytes(stderr), is_cut)
        context.time_left()
