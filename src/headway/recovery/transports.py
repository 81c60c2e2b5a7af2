"""The deliveries that the server makes itself. What is run or called comes from the configuration alone."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from headway.config import Task
from headway.config.schema import expanded
from headway.notify.channels import Unanswered, Undelivered, post
from headway.recovery.model import Recovery, Result
from headway.recovery.routing import openclaw_method

TIMEOUT_S = 30.0

Report = tuple[Result, str]


def deliver(recovery: Recovery, task: Task | None) -> Report:
    if recovery.way.via == "openclaw":
        return _to_openclaw(recovery)
    assert task
    body = msgspec.json.encode(recovery) + b"\n"
    if recovery.way.via == "webhook":
        return _to_webhook(task, recovery, body)
    program, *arguments = task.recovery.command
    folder = task.folder if task.folder and "*" not in task.folder else None
    return _run([os.path.expanduser(program), *arguments], recovery, body, folder)


def _to_openclaw(recovery: Recovery) -> Report:
    method, key = openclaw_method(recovery.action), recovery.way.version
    address = {"sessionKey": key, "queueMode": "steer"} if method == "chat.send" else {"key": key}
    params = msgspec.json.encode(address | {"message": recovery.message, "idempotencyKey": recovery.idempotency_key})
    return _run(["openclaw", "gateway", "call", method, "--params", params.decode(), "--json"], recovery, b"", None)


def _to_webhook(task: Task, recovery: Recovery, body: bytes) -> Report:
    terms, key = task.recovery, recovery.idempotency_key
    try:
        post(
            expanded(terms.webhook or ""), terms.secret and expanded(terms.secret), key, body, {"Idempotency-Key": key}
        )
    except Unanswered as error:
        return "unknown", f"the webhook was called, and {error}"
    except Undelivered as error:
        return "refused", f"the webhook was called, and {error}"
    except ValueError as error:
        return "refused", str(error)
    return "taken", "the webhook accepted it"


def _run(argv: Sequence[str], recovery: Recovery, stdin: bytes, folder: str | None) -> Report:
    """What it leaves running stays: starting something may be its very purpose."""
    known = {"HEADWAY_RECOVERY": str(recovery.id), "HEADWAY_IDEMPOTENCY_KEY": recovery.idempotency_key}
    try:
        process = subprocess.Popen(
            argv,
            cwd=folder,
            env=os.environ | known,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        return "refused", f"the command could not be started ({error.strerror})"
    with process:
        try:
            process.communicate(stdin, TIMEOUT_S)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            return "unknown", f"the command was ended after {TIMEOUT_S:.0f} seconds"
    if process.returncode < 0:
        return "unknown", f"the command was ended by signal {-process.returncode}"
    return "refused" if process.returncode else "taken", f"the command exited with {process.returncode}"
