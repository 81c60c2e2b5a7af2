"""A Responses API on loopback that answers from a script."""

import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 100, 50


def say(text, *, after_s=0.3):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}, after_s


def script(source):
    """Codex's default model calls its tools from JavaScript."""
    return {"type": "custom_tool_call", "name": "exec", "input": source}, 0.3


def shell(command, **more):
    return script(f"text(await tools.exec_command({json.dumps({'cmd': command, **more})}))")


def use(tool, namespace=None, **arguments):
    call = {"type": "function_call", "name": tool, "arguments": json.dumps(arguments)}
    return call | ({"namespace": namespace} if namespace else {}), 0.3


def refusal():
    return None, 0.3


class Model(ThreadingHTTPServer):
    """`scripts` has the replies for each agent, by a phrase of its task. The last phrase that a request holds wins."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts = {}
        self.review_s = 0.3
        self.requests = []
        """The messages of each request that was answered from a script, as text."""
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reply_to(self, request):
        # Codex also asks for titles and reviews in a set format, which must not use up a step.
        if "format" in (request.get("text") or {}):
            return say('{"title": "Shop", "outcome": "allow"}', after_s=self.review_s)
        told = json.dumps([item for item in request["input"] if item.get("type") in ("message", "agent_message")])
        self.requests.append(told)
        steps = next((steps for phrase, steps in reversed(self.scripts.items()) if phrase in told), None)
        return steps.pop(0) if steps else say("Nothing further.")

    def handle_error(self, *_):
        """A killed client drops its connection."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        item, delay_s = self.server.reply_to(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        time.sleep(delay_s)
        if item is None:
            self.send_error(400)
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        id = uuid.uuid4().hex
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = sum(usage.values())
        for kind, fields in (
            ("created", {"response": {"id": f"resp_{id}"}}),
            ("output_item.done", {"item": item if item["type"] == "message" else item | {"call_id": f"call_{id}"}}),
            ("completed", {"response": {"id": f"resp_{id}", "usage": usage}}),
        ):
            event = json.dumps({"type": f"response.{kind}", **fields})
            self.wfile.write(f"event: response.{kind}\ndata: {event}\n\n".encode())

    def log_message(self, *_):
        pass
