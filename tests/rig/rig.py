"""One Claude Code and one Headway in a temporary home. Only for use inside the isolation of `namespace.py`."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

from model import Model

KEY = "dummy-key-for-the-loopback-model"
HEADWAY = "http://127.0.0.1:4318"


def until(condition, what, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return found


class Rig:
    def __init__(self, claude, home):
        self.home, self.shop, self.config, self.data = home, home / "shop", home / ".claude", home / "data"
        self.model = Model()
        self.server = None
        self._claude = claude
        self.env = {
            "HOME": str(home),
            "CLAUDE_CONFIG_DIR": str(self.config),
            "CODEX_HOME": str(home / ".codex"),
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "TMPDIR": str(home),
            "CLAUDE_CODE_TMPDIR": str(home),
            "ANTHROPIC_API_KEY": KEY,
            "ANTHROPIC_BASE_URL": self.model.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        self.shop.mkdir()
        self.config.mkdir()
        (self.shop / "test_cart.py").write_text("def test_total():\n    assert sum([50, 50]) == 90\n")
        onboarded = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
            "projects": {str(self.shop): {"hasTrustDialogAccepted": True}},
        }
        (self.config / ".claude.json").write_text(json.dumps(onboarded))

    def allow(self, *tools):
        (self.config / "settings.json").write_text(json.dumps({"permissions": {"allow": tools}}, indent=2))

    # Headway

    def headway(self, *args):
        argv = [sys.executable, "-m", "headway", *args, "--data", self.data]
        subprocess.run(argv, env=self.env, cwd=self.home, check=True, stdout=subprocess.DEVNULL)

    def connect(self):
        self.headway("connect", "claude-code", "--yes")

    def serve(self, *, hooks_only=False):
        """A server that looks in another folder sees no transcript or status file, like one on another host."""
        env = self.env | ({"CLAUDE_CONFIG_DIR": str(self.home / "nowhere")} if hooks_only else {})
        argv = [sys.executable, "-m", "headway", "serve", "--data", self.data]
        self.server = subprocess.Popen(argv, env=env, cwd=self.home, stdout=subprocess.PIPE)
        assert self.server.stdout.readline(), "the server did not start"

    def export_telemetry(self):
        self.env |= {f"OTEL_{signal}_EXPORTER": "otlp" for signal in ("LOGS", "METRICS", "TRACES")} | {
            "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
            "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_ENDPOINT": HEADWAY,
            "OTEL_LOGS_EXPORT_INTERVAL": "1000",
            "OTEL_TRACES_EXPORT_INTERVAL": "1000",
        }

    def get(self, route):
        with urlopen(f"{HEADWAY}/api/v1/{route}", timeout=10) as reply:
            return json.load(reply)

    def runs(self):
        return sorted(self.get("runs")["runs"], key=lambda run: run["started_at"])

    def await_reasons(self, *reasons, timeout_s=30):
        """Return the time at which the server first gave its runs these reasons."""
        try:
            until(lambda: tuple(run["reason"] for run in self.runs()) == reasons, reasons, timeout_s)
        except AssertionError as error:
            raise AssertionError(f"{error}: {[(run['agent'], run['history']) for run in self.runs()]}") from None
        return time.time()

    # Claude Code

    def headless(self, prompt):
        argv = [self._claude, "-p", prompt, "--permission-mode", "manual"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, env=self.env, cwd=self.shop, text=True, **pipes)

    def interactive(self, prompt):
        command = "exec " + shlex.join([self._claude, prompt, "--permission-mode", "manual"])
        self.tmux("new-session", "-d", "-x", "110", "-y", "45", "-c", self.shop, command)

    def tmux(self, *args):
        argv = ["tmux", "-f", "/dev/null", "-S", self.home / "tmux", *args]
        return subprocess.run(argv, env=self.env, capture_output=True, text=True, check=True).stdout

    def await_status(self, status):
        """Return the time at which, by its own account, Claude Code came to be in this state."""

        def changed_at():
            try:
                found = [json.loads(path.read_text()) for path in self.config.glob("sessions/*.json")]
            except ValueError:
                return None
            return next((each["statusUpdatedAt"] / 1000 for each in found if each.get("status") == status), None)

        return until(changed_at, f"the status {status}")
