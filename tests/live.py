"""Run the real server in a process of its own, on a free loopback port."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import closing
from itertools import groupby
from pathlib import Path

import httpx

from headway.auth import tokens
from headway.client import credentials
from headway.storage.database import Database

OTHER_UID = 54321


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def until(look, timeout_s=30):
    """Wait for another process: return the first true result."""
    deadline = time.monotonic() + timeout_s
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


def socket_of(uid, family=socket.AF_INET):
    """A socket that belongs to another account, because that account created it."""
    if sys.platform != "linux" or os.geteuid() != 0:
        import pytest

        pytest.skip("only root on Linux can act as another account")
    ours, theirs = socket.socketpair()
    with ours, theirs:
        code = f"""import os, socket; os.setuid({uid}); made = socket.socket({family:d})
socket.send_fds(socket.socket(fileno=0), [b"."], [made.fileno()])"""
        subprocess.run([sys.executable, "-ISc", code], stdin=theirs, check=True)
        return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])


def make_token(data, name, *roles, sources=("*",)):
    data.mkdir(exist_ok=True)
    with closing(Database(data / "headway.db")) as database, database.transaction() as connection:
        return tokens.create(connection, name, roles, sources, time.time())[1]


class Server:
    command = "serve"

    def __init__(self, data, *arguments, **process_options):
        self.data, self.log = data, data.with_name(f"{data.name}.log")
        self._arguments, self._process_options = arguments, process_options

    def start(self):
        command = [sys.executable, "-m", "headway", self.command, "--port", "0", "--data", self.data, *self._arguments]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, **self._process_options)
        self.announcement = self.process.stdout.readline().decode()
        announced = re.search(r"https?://[^,]+", self.announcement)
        assert announced, self.log.read_text()
        self.url = announced[0]
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        if "--require-token" in self._arguments:
            self.http.headers.update(self.credential("operator"))
        return self

    def stop(self, *, kill=False):
        self.process.kill() if kill else self.process.terminate()
        self.process.wait(30)
        self.process.stdout.close()
        self.http.close()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def get(self, path, **query):
        return self.http.get(f"/api/v1/{path}", params=query).raise_for_status().json()

    def credential(self, role):
        """The headers that show this host's own "operator" or "verifier" credential."""
        return bearer(Path(credentials.token_path(str(self.data), role)).read_text().strip())

    def send(self, rows, headers=None):
        """Without `headers`, as this host does it: checks as its verifier, and the rest with no token."""
        reply = None
        for is_check, part in groupby(rows, lambda row: not headers and row.get("kind") == "outcome_checked"):
            body = "".join(json.dumps(row) + "\n" for row in part)
            shown = self.credential("verifier") if is_check else headers
            latest = self.http.post("/api/v1/events", content=body, headers=shown)
            reply = reply if reply and reply.is_error else latest
        return reply

    def runs(self, **filters):
        """Once all that was sent is judged."""
        until(lambda: not self.get("stats")["unjudged"])
        return self.get("runs", limit=1000, **filters)["runs"]

    def verdicts(self, **filters):
        return {run["run"]: f"{run['state']}/{run['reason']}" for run in self.runs(**filters)}
