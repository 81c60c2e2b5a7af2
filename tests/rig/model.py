"""A Messages API on loopback that answers from a script."""

import json
import time
import uuid

from loopback import Server

INPUT_TOKENS, OUTPUT_TOKENS = 100, 50


def say(text, *, after_s=0.3):
    return {"type": "text", "text": text}, after_s


def use(tool, **arguments):
    return {"type": "tool_use", "name": tool, "input": arguments}, 0.3


def bash(command, **more):
    return use("Bash", command=command, description="Run a command", **more)


def refuse(status, kind, message="The provider said no."):
    return {"type": "error", "status": status, "error": {"type": kind, "message": message}}, 0


class Model(Server):
    """`scripts` has the replies for each agent, by a phrase of its first message."""

    def __init__(self):
        super().__init__()
        self.scripts = {}
        self.requests = 0
        self.usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}

    def reply_to(self, request):
        self.requests += 1
        first = json.dumps(next(message for message in request["messages"] if message["role"] == "user"))
        last = json.dumps(request["messages"][-2:])
        # Claude Code also asks for titles and suggestions, which must not use up a step.
        if not request.get("tools") or "SUGGESTION MODE" in last or "your most recent action" in last:
            return say('{"title": "Shop"}')
        script = next((steps for phrase, steps in self.scripts.items() if phrase in first), None)
        return script.pop(0) if script else say("Nothing further.")

    def answer(self, path, request):
        if path != "/v1/messages":
            return 404, {}
        block, delay_s = self.reply_to(request)
        time.sleep(delay_s)
        if block["type"] == "error":
            return block["status"], block
        return 200, [{"type": kind, **fields} for kind, fields in _stream(block, request["model"], self.usage)]


def _stream(block, model, usage):
    if block["type"] == "text":
        opening, delta, reason = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}, "end_turn"
    else:
        opening, reason = block | {"id": f"toolu_{uuid.uuid4().hex}", "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model, "content": []}
    yield "message_start", {"message": message | {"usage": usage}}
    yield "content_block_start", {"index": 0, "content_block": opening}
    yield "content_block_delta", {"index": 0, "delta": delta}
    yield "content_block_stop", {"index": 0}
    yield "message_delta", {"delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}
    yield "message_stop", {}
