"""Watch a permission prompt until it is answered.

No hook says that a prompt was really shown, or that it was answered. An approved command shows as a new child of
Codex with its call's id in its environment. Any other answer shows in the rollout, when the call or its turn ends.
"""

import os
import time

import psutil

from headway.runtimes.codex import HOOK_SOURCE, prompt_wait
from headway.runtimes.codex.hook.mapping import PayloadMapper, Session
from headway.runtimes.hooks import label, server
from headway.runtimes.hooks.reporter import Reporter
from headway.runtimes.hooks.session_file import SessionFile

POLL_INTERVAL_S = 0.2
# Another hook, or `codex exec`, may answer the request before a person sees it.
SHOWN_AFTER_S = 0.5
MAX_WATCH_S = 7 * 86400.0

_CALL_VARIABLE = "CODEX_TOOL_CALL_ID"
_CLOCK_TICKS_S = 0.02


class CodexProcess:
    """The Codex that ran this hook, through a shell."""

    def __init__(self) -> None:
        shell = psutil.Process(os.getppid())
        self._codex, self._asked_at = psutil.Process(shell.ppid()), shell.create_time()
        self._unrelated: set[int] = set()

    def is_running(self) -> bool:
        try:
            return self._codex.is_running() and self._codex.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def has_started(self, call: str) -> bool:
        """Return whether it has started the call's command since the request. A running command may ask for more."""
        pids = set(psutil.pids())
        self._unrelated &= pids
        for pid in pids - self._unrelated:
            try:
                process = psutil.Process(pid)
                if process.ppid() != self._codex.pid or process.create_time() < self._asked_at - _CLOCK_TICKS_S:
                    self._unrelated.add(pid)
                elif process.environ().get(_CALL_VARIABLE) == call:
                    return True
            except psutil.Error:
                continue
        return False


class Prompt:
    """Create it in the hook's own process, while the rollout and the hook's parents are as they were at the request."""

    def __init__(self, folder: str, run: tuple[str, str], mapper: PayloadMapper, tool: object) -> None:
        self._folder, (self._session_id, self._turn) = folder, run
        self._rollout, self._call_hash = mapper.rollout, mapper.call_hash()
        self._reason = label(f"permission prompt: {tool}" if label(tool) else None) or "permission prompt"
        self._held = self._rollout.open_calls()
        """The model's calls that cannot all end before the answer. One may be a script that made the asking call."""
        self._codex = CodexProcess()
        self._call: str | None = None
        self._size_read = -1

    def watch(self) -> None:
        """Report a wait if the prompt stays unanswered, and then its end."""
        time.sleep(SHOWN_AFTER_S)
        # The request does not name its call, and the hook that does runs at the same time as this one.
        with SessionFile(self._folder, self._session_id) as saved:
            self._call = Session(saved).calls.get(self._call_hash)
        if not (self._held or self._call) or self._is_answered() or not (wait := self._start_wait()):
            return
        deadline = time.monotonic() + MAX_WATCH_S
        while time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL_S)
            # In this order, a Codex that ends its turn and exits is not taken for a killed one.
            is_running = self._codex.is_running()
            if (is_answered := self._is_answered()) or not is_running:
                self._end_wait(wait, is_answered=is_answered)
                return

    def _is_answered(self) -> bool:
        rollout, call = self._rollout, self._call
        if call and self._codex.has_started(call):
            return True
        try:
            size = os.path.getsize(rollout.path)
        except OSError:
            return True  # Archiving a thread ends its turn, and moves its rollout.
        if size == self._size_read:
            return False
        self._size_read = size
        if self._held and set(self._held).isdisjoint(rollout.open_calls()):
            return True
        return bool((call and rollout.has_finished(call)) or rollout.end_of(self._turn))

    def _start_wait(self) -> str | None:
        if not self._codex.is_running():
            return None
        with SessionFile(self._folder, self._session_id) as saved:
            waits, reporter = Session(saved).waits, Reporter(HOOK_SOURCE, self._session_id, time.time())
            # One script may ask twice at once.
            names = [*map(prompt_wait, self._held), prompt_wait(os.urandom(6).hex())]
            wait = next(name for name in names if name not in waits)
            waits[wait] = self._turn
        reporter.wait_for_user(self._turn, wait, None, self._reason)
        server.send(self._folder, reporter)
        return wait

    def _end_wait(self, wait: str, *, is_answered: bool) -> None:
        with SessionFile(self._folder, self._session_id) as saved:
            reporter = Reporter(HOOK_SOURCE, self._session_id, time.time())
            if not is_answered:
                reporter.add("contact_failed", self._turn)
            elif Session(saved).waits.pop(wait, None):
                reporter.add("wait_ended", self._turn, wait=wait)
        server.send(self._folder, reporter)
