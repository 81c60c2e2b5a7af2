"""One Copilot CLI and one Headway in a temporary home. Only for use inside the isolation of `namespace.py`."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import model
from rig import KEY, Rig, until

MODEL = "claude-sonnet-5.5"
CACHE = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200}
# Headway reads none of these, and they hold the program's own prompts or make up most of a log.
TRIMMED = {
    *("accountingSnapshot", "agentDescription", "agentMetrics", "detailedContent", "input", "interactionId"),
    *("metadata", "parentAgentTaskId", "promptRequest", "providerModelMetrics", "shellToolInfo", "stack"),
    *("toolTelemetry", "transformedContent"),
}
USAGE_KEPT = {
    *("model", "modelProvider", "interactionType", "finishReason", "aiCreditsStatus"),
    *("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens"),
}
SYSTEM_PROMPT_KEPT = 115


def bash(command, **more):
    return model.use("bash", command=command, description="Run a command", **more)


class CopilotRig(Rig):
    def __init__(self, copilot, home):
        super().__init__(copilot, home)
        self.copilot, self.config = copilot, home / ".copilot"
        self.model.usage |= CACHE
        self.env = {name: value for name, value in self.env.items() if not name.startswith("ANTHROPIC")} | {
            "HEADWAY_DATA": str(self.data),
            "COPILOT_OFFLINE": "true",
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_BASE_URL": self.model.url,
            "COPILOT_PROVIDER_API_KEY": KEY,
            "COPILOT_MODEL": MODEL,
        }
        self.config.mkdir()
        (self.config / "config.json").write_text(json.dumps({"trustedFolders": [str(self.shop)], "banner": "never"}))
        (home / ".gitconfig").write_text("[user]\nname = dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n")
        (self.shop / ".gitignore").write_text("__pycache__\n")
        subprocess.run("git init -q && git add . && git commit -qm Start", shell=True, cwd=self.shop, env=self.env)

    def headless(self, prompt, *options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen([self.copilot, "-p", prompt, *options], env=self.env, cwd=self.shop, **pipes)

    def interactive(self, prompt, *options):
        command = "exec " + shlex.join([self.copilot, "-i", prompt, *options])
        self.tmux("new-session", "-d", "-x", "110", "-y", "45", "-c", self.shop, command)

    def type(self, text):
        self.tmux("send-keys", "-l", text)
        self.await_screen(text)
        time.sleep(0.5)
        self.tmux("send-keys", "Enter")

    def await_screen(self, text):
        """Return the time at which the terminal first showed the text."""
        try:
            until(lambda: text in self.tmux("capture-pane", "-p"), text, 90)
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.tmux('capture-pane', '-p')}") from None
        return time.time()

    def exit(self):
        self.type("/exit")
        until(lambda: not self.locks(), "the exit")

    def locks(self):
        return list(self.config.glob("session-state/*/inuse.*.lock"))

    def records(self):
        logs = self.config.glob("session-state/*/events.jsonl")
        return [json.loads(line) for log in logs for line in log.read_text().split("\n")[:-1]]

    def await_record(self, kind, count=1):
        until(lambda: sum(record["type"] == kind for record in self.records()) >= count, kind, 90)

    def assert_agreement(self):
        """Hold the server to `check`, and its tokens to the program's own totals if the log ends with them."""

        def essentials(runs):
            names = "run", "reason", "attention", "steps", "tokens", "cost_usd", "receipt", "title"
            return sorted(([run[name] for name in names] for run in runs), key=str)

        argv = [sys.executable, "-m", "headway", "check", "--json"]
        report = json.loads(subprocess.run(argv, env=self.env, cwd=self.home, capture_output=True).stdout)
        assert not report["problems"] + list(report["skipped"]), report
        until(lambda: essentials(self.runs()) == essentials(report["runs"]), f"the server to give {report['runs']}")
        if (last := self.records()[-1])["type"] == "session.shutdown":
            usages = [each["usage"] for each in last["data"]["modelMetrics"].values()]
            own = sum(usage["inputTokens"] + usage["outputTokens"] for usage in usages)
            assert sum(sum(run["tokens"].values()) for run in report["runs"]) == own

    def save(self, name):
        """Write the trimmed log to `captures/` in the current folder."""
        records = [_trimmed(record) for record in self.records()]
        for record in records:
            if record["type"] == "system.message":
                record["data"]["content"] = record["data"]["content"][:SYSTEM_PROMPT_KEPT]
            elif record["type"] == "session.usage_record":
                usage = record["data"]["usage"]
                record["data"]["usage"] = {name: value for name, value in usage.items() if name in USAGE_KEPT}
        path = Path("captures", f"v{records[0]['data']['copilotVersion']}-{name}.jsonl")
        path.parent.mkdir(exist_ok=True)
        text = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)
        path.write_text(text.replace(str(self.home), "/home/dev"))


def _trimmed(value):
    if isinstance(value, dict):
        return {name: _trimmed(each) for name, each in value.items() if name not in TRIMMED}
    return value
