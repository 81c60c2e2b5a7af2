"""A Gemini API on loopback that answers from a script."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 400,
    "candidatesTokenCount": 50,
    "thoughtsTokenCount": 20,
    "totalTokenCount": 1070,
}
# One object answers whatever Gemini CLI asks on the side: which model to use, who speaks next, whether it loops.
SIDE_ANSWER = {
    "reasoning": "Scripted.",
    "model_choice": "pro",
    "complexity_reasoning": "Scripted.",
    "complexity_score": 95,
    "next_speaker": "user",
}


def say(text):
    return {"parts": [{"text": text}]}


def use(tool, **arguments):
    return {"parts": [{"functionCall": {"name": tool, "args": arguments}}]}


def shell(command, **more):
    return use("run_shell_command", command=command, description="Run a command", **more)


def together(*replies):
    return {"parts": [part for reply in replies for part in reply["parts"]]}


def refuse(status, name):
    return {"error": {"code": status, "status": name, "message": "The scripted provider refuses."}}


def slowly(reply, seconds):
    return reply | {"after_s": seconds}


class Model(ThreadingHTTPServer):
    """Gives `script` in order, to the main agent and its subagents alike. A refusal at its end is given for good."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_reply(self):
        if len(self.script) == 1 and "error" in self.script[0]:
            return self.script[0]
        return self.script.pop(0) if self.script else say("Nothing further.")

    def handle_error(self, *_):
        """A killed client drops its connection."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if ":countTokens" in self.path:
            self._send(200, json.dumps({"totalTokens": 100}))
        elif ":streamGenerateContent" not in self.path:
            wants_json = request.get("generationConfig", {}).get("responseMimeType") == "application/json"
            self._send(200, _response(say(json.dumps(SIDE_ANSWER) if wants_json else "Work on the cart")))
        elif "error" in (reply := self.server.next_reply()):
            self._send(reply["error"]["code"], json.dumps(reply))
        else:
            time.sleep(reply.get("after_s", 0.3))
            self._send(200, f"data: {_response(reply)}\n\n", "text/event-stream")

    def _send(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _response(reply):
    candidate = {"content": {"role": "model", "parts": reply["parts"]}, "finishReason": "STOP"}
    return json.dumps({"candidates": [candidate], "usageMetadata": USAGE})
