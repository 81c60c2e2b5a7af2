"""A webhook receiver and a mail server, on loopback."""

import json
import socket
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        self.requests, self.paths, self.status, self.reply = [], [], 200, b""
        self.status_for = lambda body: self.status
        self.answering = threading.Event()
        self.answering.set()
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02]).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """The sender was killed while it waited."""

    @property
    def messages(self):
        return [json.loads(body) for _, body in self.requests if body]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.paths.append(self.path)
        self.server.requests.append((self.headers, body))
        self.server.answering.wait()
        self.send_response(self.server.status_for(body))
        self.end_headers()
        self.wfile.write(self.server.reply)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class _Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@contextmanager
def mail_server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    mailbox = _Mailbox()
    mailbox.url = f"mailto://127.0.0.1:{port}?from=headway@example.com&to=ops@example.com&smtp=127.0.0.1"
    controller = Controller(mailbox, hostname="127.0.0.1", port=port, ready_timeout=30)
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
