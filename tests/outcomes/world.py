"""A real repository and a real web server to check against."""

import os
import subprocess
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    done = subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder, name="work.txt", text=None):
    (folder / name).write_text(text or os.urandom(8).hex())
    git(folder, "add", name)
    git(folder, "commit", "-m", "Work")


def repository(folder):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-b", "main")
    commit(folder)
    return folder


def moment_between_writes():
    """A time after every file so far and before the next. The file system's clock cannot be moved, and ticks."""
    time.sleep(0.025)
    now = time.time()
    time.sleep(0.015)
    return now


def until_exists(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def junit_report(passed=0, failures=0, errors=0, skipped=0):
    marks = [""] * passed + ["<failure/>"] * failures + ["<error/>"] * errors + ["<skipped/>"] * skipped
    cases = "".join(f'<testcase name="t{number}">{mark}</testcase>' for number, mark in enumerate(marks))
    return f'<testsuites><testsuite failures="{failures}" errors="{errors}">{cases}</testsuite></testsuites>'


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        page = self.server.pages.get(self.path, (404, "not found"))
        status, body, *location = page() if callable(page) else page
        self.send_response(status)
        for target in location:
            self.send_header("Location", target)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else body.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def web_server():
    """`pages` maps a path to (status, body), to (status, body, location), or to a function that gives one."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.requests, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
