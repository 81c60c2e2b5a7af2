"""Make the server's own deliveries. What is run or called comes only from the configuration or an installed runtime."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from headway.config import Task
from headway.notify.channels import Unanswered, Undelivered, post
from headway.recovery.model import DeliveryStatus, Recovery
from headway.recovery.routing import Router
from headway.runtimes.registry import describe_error

TIMEOUT_S = 30.0

DeliveryResult = tuple[DeliveryStatus, str]
"""A status, and a note for the recovery's log."""


def deliver(router: Router, recovery: Recovery, task: Task | None) -> DeliveryResult:
    route = recovery.route
    if runtime := router.delivering.get(route.via):
        try:
            delivery = runtime.message_delivery()
            argv = delivery.command(recovery.action, route.version, recovery.message, recovery.idempotency_key)
            return _run(argv, recovery, b"", None)
        except Exception as error:
            return "refused", describe_error(runtime, error)
    assert task
    body = msgspec.json.encode(recovery) + b"\n"
    if route.via == "webhook":
        return _post_to_webhook(task, recovery, body)
    program, *arguments = task.recovery.command
    folder = task.folder if task.folder and "*" not in task.folder else None
    return _run([os.path.expanduser(program), *arguments], recovery, body, folder)


def _post_to_webhook(task: Task, recovery: Recovery, body: bytes) -> DeliveryResult:
    terms, key = task.recovery, recovery.idempotency_key
    try:
        post(terms.webhook or "", terms.secret, key, body, {"Idempotency-Key": key})
    except Undelivered as error:
        return "unknown" if isinstance(error, Unanswered) else "refused", f"the webhook was called, and {error}"
    except ValueError as error:
        return "refused", str(error)
    return "taken", "the webhook accepted it"


def _run(argv: Sequence[str], recovery: Recovery, stdin: bytes, folder: str | None) -> DeliveryResult:
    """Run a delivery command. Its children are left running, since starting one may be its purpose."""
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
