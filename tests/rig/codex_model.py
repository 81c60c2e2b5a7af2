"""A Responses API on loopback that answers from a script."""

import json
import time
import uuid

from loopback import Server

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


class Model(Server):
    """`scripts` has the replies for each agent, by a phrase of its task. The last phrase that a request holds wins."""

    def __init__(self):
        super().__init__()
        self.scripts = {}
        self.review_s = 0.3
        self.requests = []
        """The messages of each request that was answered from a script, as text."""
        self.url += "/v1"

    def reply_to(self, request):
        # Codex also asks for titles and reviews in a set format, which must not use up a step.
        if "format" in (request.get("text") or {}):
            return say('{"title": "Shop", "outcome": "allow"}', after_s=self.review_s)
        told = json.dumps([item for item in request["input"] if item.get("type") in ("message", "agent_message")])
        self.requests.append(told)
        steps = next((steps for phrase, steps in reversed(self.scripts.items()) if phrase in told), None)
        return steps.pop(0) if steps else say("Nothing further.")

    def answer(self, _path, request):
        item, delay_s = self.reply_to(request)
        time.sleep(delay_s)
        if item is None:
            return 400, {"error": {"message": "The provider said no."}}
        id = uuid.uuid4().hex
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = sum(usage.values())
        item = item if item["type"] == "message" else item | {"call_id": f"call_{id}"}
        return 200, [
            {"type": "response.created", "response": {"id": f"resp_{id}"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{id}", "usage": usage}},
        ]
