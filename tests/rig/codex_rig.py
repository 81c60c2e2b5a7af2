"""One Codex and one Headway in a temporary home. Only for use inside the isolation of `namespace.py`."""

import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

from codex_model import Model
from rig import HEADWAY, KEY, Rig, until

CONFIG = """model_provider = "scripted"
check_for_update_on_startup = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}"
env_key = "SCRIPTED_KEY"

[projects."{shop}"]
trust_level = "trusted"
"""


class CodexRig(Rig):
    def __init__(self, codex, home):
        self.home, self.shop, self.config, self.data = home, home / "shop", home / ".codex", home / "data"
        self.model = Model()
        self.server = None
        self._codex = codex
        self.env = {
            "HOME": str(home),
            "CODEX_HOME": str(self.config),
            "CLAUDE_CONFIG_DIR": str(home / ".claude"),
            "HEADWAY_DATA": str(self.data),
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "TMPDIR": str(home / "tmp"),
            "SCRIPTED_KEY": KEY,
        }
        for folder in (self.shop, self.config, home / "tmp"):
            folder.mkdir()
        (self.config / "config.toml").write_text(CONFIG.format(url=self.model.url, shop=self.shop))

    # Headway

    def connect(self, *, trusted=True):
        self.headway("connect", "codex", "--yes")
        if trusted:
            self.trust_hooks()

    def serve(self, *, hooks_only=False):
        """A server that looks in another folder sees no rollout, like one on another host."""
        self.env["CODEX_HOME"] = str(self.home / "nowhere" if hooks_only else self.config)
        super().serve()
        self.env["CODEX_HOME"] = str(self.config)

    def set_task(self, terms):
        task = f'[[task]]\nname = "shop"\nmatch = {{ runtime = "codex" }}\nfolder = "{self.shop}"\n{terms}\n'
        (self.home / "headway.toml").write_text(task)
        subprocess.run(["git", "init", "-q", self.shop], env=self.env, check=True)
        self.env["HEADWAY_CONFIG"] = str(self.home / "headway.toml")

    def output_of(self, *args):
        argv = [sys.executable, "-m", "headway", *args]
        return subprocess.run(argv, env=self.env, cwd=self.home, capture_output=True, text=True).stdout

    def hook_finding(self):
        findings = json.loads(self.output_of("doctor", "--json"))["findings"]
        return [each for each in findings if each["subject"] == "codex"][-1]

    def export_telemetry(self):
        with (self.config / "config.toml").open("a") as file:
            file.write(f'\n[otel.exporter.otlp-http]\nendpoint = "{HEADWAY}/v1/logs"\nprotocol = "json"\n')

    # Codex

    def trust_hooks(self):
        """Answer Codex's question as its user would."""
        self.interactive()
        self.await_screen("Hooks need review")
        time.sleep(1.5)  # Codex drops the keys that come just after a question appears.
        self.tmux("send-keys", "2")
        self.await_screen("› 2. Trust all")  # noqa: RUF001
        self.tmux("send-keys", "Enter")
        until(lambda: "trusted_hash" in (self.config / "config.toml").read_text(), "the consent to be saved")
        self.await_screen("Ask Codex")
        self.tmux("kill-session")

    def headless(self, *args, wrapped=False):
        argv = [sys.executable, "-m", "headway", "run", "--"] if wrapped else []
        argv += [self._codex, "exec", "--skip-git-repo-check", *args]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, env=self.env, cwd=self.shop, text=True, **pipes)

    def interactive(self, *args):
        command = "exec " + shlex.join([self._codex, *args])
        # The server stays, so that it cannot be on its way out when the next session begins.
        keep = "start-server", ";", "set", "-s", "exit-empty", "off", ";"
        self.tmux(*keep, "new-session", "-d", "-x", "130", "-y", "45", "-c", self.shop, command)

    def type(self, text):
        self.tmux("send-keys", "-l", text)
        time.sleep(0.5)  # Codex takes an Enter that follows at once for part of a paste.
        self.tmux("send-keys", "Enter")

    def await_screen(self, text):
        """Return the time at which the text was first seen."""
        try:
            until(lambda: text in self.tmux("capture-pane", "-p"), text)
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.tmux('capture-pane', '-p')}") from None
        return time.time()

    def lock_holders(self):
        inodes = {str(path.stat().st_ino) for path in self.config.glob("thread-writer-locks/[!.]*.lock")}
        rows = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        return {int(row[4]) for row in rows if row[1] == "FLOCK" and row[5].rpartition(":")[2] in inodes}

    def times_told(self):
        """Return how often the model's fullest conversation holds a message from Headway."""
        return max(request.count("[Headway] You") for request in self.model.requests)
