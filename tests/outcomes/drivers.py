"""Have an agent run lines of shell in a real repository, watched by the server or by `headway run`."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import wait
from itertools import count
from pathlib import Path
from queue import Empty

from headway.client import home as data_home
from headway.config import load
from headway.runtimes.api import Environment
from headway.server.tail.tailer import Tailer
from headway.wrapper.plan import Expectations, plan
from headway.wrapper.session import WrappedRun
from tests import sqlite
from tests.outcomes.world import git, moment_between_writes
from tests.runtimes.claude_code.transcript import Transcript
from tests.server.harness import SteppedServer
from tests.story import EPOCH

CART = "def total(prices):\n    return sum(prices)\n"
TEST = """import unittest
from cart import total


class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([1, 2]), 3)
"""
RED_TEST = "\n    def test_discount(self):\n        self.assertEqual(total([50, 50]), 90)\n"
UNITTEST = f'{{ name = "tests", type = "command", argv = {json.dumps([sys.executable, "-SB", "-m", "unittest"])} }}'

WORK = "echo 'CURRENCY = 1' >> cart.py"
BREAK = "echo 'def (' >> cart.py"
COMMIT = "git add -A && git commit -qm Work"


def make_shop(folder, *, red=False, **files):
    folder.mkdir()
    files = {"cart.py": CART, "test_cart.py": TEST + RED_TEST * red, "tax.py": "RATE = 1\n"} | files
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (Path.home() / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    git(folder, "init", "-b", "main")
    shell(COMMIT, folder)
    return folder


def shell(line, folder):
    done = subprocess.run(["sh", "-c", line], cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.stdout, done.returncode


def task(*checks, place='match = { project = "shop" }', more=""):
    return f'[[task]]\nname = "shop"\n{place}\n{more}\nchecks = [{", ".join(checks or [UNITTEST])}]\n'


class Conversation:
    """A transcript with real times, whose calls really happen."""

    _numbers = count(1)

    def __init__(self, folder):
        self.folder, self.id = folder, f"session-{next(self._numbers)}"
        self._chat = Transcript(Path.home() / ".claude/projects/shop", self.id, gitBranch=None)

    @property
    def chat(self):
        self._chat._common["cwd"] = str(self.folder)
        return self._chat.at(time.time() - EPOCH)

    def begins(self):
        moment_between_writes()
        self.chat.user("Do the work.")
        time.sleep(0.015)
        return self

    def runs(self, line):
        self.chat.opens("Bash", command=line)
        output, code = shell(f"{line}\ncode=$?; echo; pwd; exit $code", self.folder)
        output, _, folder = output.rstrip().rpartition("\n")
        self.folder = Path(folder)
        self.chat.gets(output, is_error=bool(code))
        return self

    def writes(self, name, text):
        self.chat.opens("Write", file_path=str(self.folder / name))
        (self.folder / name).write_text(text)
        self.chat.gets("Written.")
        return self

    def reads(self, name):
        self.chat.opens("Read", file_path=str(self.folder / name))
        self.chat.gets((self.folder / name).read_text())
        return self

    def says(self, text="Done."):
        self.chat.says(text)
        return self


class ByServer:
    """`is_late` has the server read a run's log only once the run has stopped."""

    def __init__(self, folder, *, is_late=False):
        self.config_path, self.is_late, self.server = folder / "headway.toml", is_late, None
        self._data = Path(data_home.data_folder())
        self._key = data_home.key(str(self._data))
        self._database = sqlite.opened(self._data / "headway.db")

    def configure(self, toml):
        self.config_path.write_text(toml)
        self.server = server = SteppedServer(
            self._database, time.time() - 1, load(self.config_path), data=self._data, key=self._key
        )
        self.claims = server.features.contracts.claims
        self._tailer = Tailer(
            Environment(key=self._key), self._data, server.diagnostics, lambda work: work(server.pipeline, server.now)
        )
        return self

    def catch_up(self, later_s=0):
        server, contracts = self.server, self.server.features.contracts
        server.wait_until(max(time.time(), server.now) + later_s - EPOCH)
        self._tailer.discover(server.now, retention_s=1e9)
        for log in self._tailer.logs_to_read(server.now):
            self._tailer.read(log, server.now)
        server.work()
        contracts.tick(server.now)
        while contracts.refuter.testing or self.claims.runner.rounds:
            try:
                server.results.get(timeout=60)(max(server.now, time.time()))
            except Empty:
                raise AssertionError("a check never ended") from None
            server.wait_until(max(time.time(), server.now) + 0.002 - EPOCH)
        wait([noting for start in self.claims.starts._runs.values() for noting in start.noting])

    def record(self, conversation):
        return max(self.server.runs(operation=conversation.id), key=lambda run: run.started_at)

    def prompt(self, folder, *lines, says="Done.", conversation=None):
        conversation = (conversation or Conversation(folder)).begins()
        if not self.is_late:
            self.catch_up()
        for line in lines:
            conversation.runs(line)
        conversation.says(says)
        self.catch_up()
        return self.record(conversation)

    def close(self):
        if self.server:
            self.server.features.contracts.stop()
        self._database.close()


class ByWrapper:
    def __init__(self, folder):
        self.config_path = folder / "headway.toml"

    def configure(self, toml):
        self.config_path.write_text(toml)
        return self

    def prompt(self, folder, *lines, says="Done.", command="claude", **expect):
        before = os.getcwd()
        os.chdir(folder)
        try:
            planned = plan(
                load(self.config_path),
                command=command,
                task_name=None,
                agent=None,
                expectations=Expectations(**expect),
                window_s=None,
                unattended=False,
                now=moment_between_writes(),
            )
            wrapped = WrappedRun(planned, print)
            self.outcome = wrapped.run(["sh", "-c", "\n".join([*lines, "true"])])
            self.events = wrapped._journal.events
        finally:
            os.chdir(before)
        return self.outcome.record

    def close(self):
        pass
