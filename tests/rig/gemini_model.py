"""A Gemini API on loopback that answers from a script."""

import json
import time

from loopback import Server

USAGE = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "thoughtsTokenCount": 20}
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


class Model(Server):
    """Gives `script` in order, to the main agent and its subagents alike. A refusal at its end is given for good."""

    def __init__(self):
        super().__init__()
        self.script = []

    def next_reply(self):
        if len(self.script) == 1 and "error" in self.script[0]:
            return self.script[0]
        return self.script.pop(0) if self.script else say("Nothing further.")

    def answer(self, path, request):
        if ":countTokens" in path:
            return 200, {"totalTokens": 100}
        if ":streamGenerateContent" not in path:
            wants_json = request.get("generationConfig", {}).get("responseMimeType") == "application/json"
            return 200, _response(say(json.dumps(SIDE_ANSWER) if wants_json else "Work on the cart"))
        if "error" in (reply := self.next_reply()):
            return reply["error"]["code"], reply
        time.sleep(reply.get("after_s", 0.3))
        return 200, [_response(reply)]


def _response(reply):
    candidate = {"content": {"role": "model", "parts": reply["parts"]}, "finishReason": "STOP"}
    # About four characters make a token, as with the real model.
    output = sum(len(part.get("text") or json.dumps(part)) // 4 + 1 for part in reply["parts"])
    total = USAGE["promptTokenCount"] + USAGE["thoughtsTokenCount"] + output
    return {
        "candidates": [candidate],
        "usageMetadata": USAGE | {"candidatesTokenCount": output, "totalTokenCount": total},
    }
