"""Run a check's program within a time limit, and end every process that it leaves behind."""

import os
import selectors
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from headway.config.checks import CommandCheck, CommandProbe, JudgmentCheck
from headway.outcomes.context import CannotTellError, CheckContext, CheckReport, unicode_forms

MAX_OUTPUT = 4 << 20
_SHOWN_LINES = 15
_POLL_S = 0.05
_SHELL_COULD_NOT_RUN = (126, 127)
_KILLED_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)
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
    def tail(self) -> str:
        lines = (self.stdout + b"\n" + self.stderr).decode(errors="replace").splitlines()
        return "\n".join([line[:300] for line in lines if line.strip()][-_SHOWN_LINES:])


def check_command(check: CommandCheck, context: CheckContext) -> CheckReport:
    ended = run_configured(check, context)
    if ended.code:
        return CheckReport("failed", f"the command exited with {ended.code}", output=ended.tail)
    printed = ended.stdout + b"\0" + ended.stderr
    if not all(any(form.encode() in printed for form in unicode_forms(text)) for text in check.contains):
        if ended.is_cut:
            raise CannotTellError("the command's output is too long to search")
        return CheckReport("failed", "the command's output lacks the expected text", output=ended.tail)
    return CheckReport("passed", "the command exited with 0")


def run_configured(command: CommandCheck | CommandProbe | JudgmentCheck, context: CheckContext) -> Exit:
    folder = context.require_folder()
    if not context.allows_commands:
        raise CannotTellError("commands run only in a folder that the task names; give it a `folder`")
    argv = ["/bin/sh", "-c", command.shell] if command.shell else [os.path.expanduser(command.argv[0])]
    try:
        ended = execute([*argv, *command.argv[1:]], context, folder=folder)
    except FileNotFoundError:
        raise CannotTellError("its program was not found") from None
    if ended.code in _SHELL_COULD_NOT_RUN:
        raise CannotTellError(f"its program was not found or could not be run (exit code {ended.code})")
    for number in _KILLED_FROM_OUTSIDE:
        if ended.code in (-number, 128 + number):
            raise CannotTellError(f"its program was ended by {number.name}")
    return ended


def execute(
    argv: Sequence[str],
    context: CheckContext,
    *,
    folder: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Exit:
    context.time_left()
    with subprocess.Popen(
        argv,
        cwd=folder,
        env={name: value for name, value in (environment or os.environ).items() if name not in _SECRETS},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            return _collect(process, context)
        finally:
            _kill_group(process)


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _collect(process: subprocess.Popen[bytes], context: CheckContext) -> Exit:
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
                is_cut |= len(pipe.data) > MAX_OUTPUT
                del pipe.data[:-MAX_OUTPUT]
    while True:
        with suppress(subprocess.TimeoutExpired):
            return Exit(process.wait(_POLL_S), bytes(stdout), bytes(stderr), is_cut)
        context.time_left()
