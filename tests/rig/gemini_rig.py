"""One Gemini CLI and one Headway in a temporary home. Only for use inside the isolation of `namespace.py`."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from gemini_model import Model
from rig import KEY, Rig, until

HOME = Path("/srv/demo")
SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "disableAutoUpdate": True},
    "privacy": {"usageStatisticsEnabled": False},
    "tools": {"useRipgrep": False},
}
DISPLAY_FIELDS = ("description", "displayName", "renderOutputAsMarkdown", "resultDisplay")
TEST = """import unittest

from cart import total


class Cart(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([50, 50]), 100)
"""


def trim(chats):
    """Remove what only the screen shows, which holds the program's own texts, and shorten the output of `seq`."""

    def without_display(fields):
        return {key: value for key, value in fields.items() if "status" not in fields or key not in DISPLAY_FIELDS}

    for path in chats.rglob("*.json*"):
        text = re.sub(r"(?:\\n\d{2,3}){100,}(?=\\n\d)", "", path.read_text())
        if path.suffix == ".json":
            path.write_text(json.dumps(json.loads(text, object_hook=without_display), indent=2) + "\n")
        else:
            records = (json.loads(line, object_hook=without_display) for line in text.splitlines())
            path.write_text("".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))


class GeminiRig(Rig):
    def __init__(self, program, _home):
        # The mount is the namespace's own. It keeps this machine's paths out of the captures.
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", HOME.parent], check=True)
        self.home, self.shop, self.config, self.data = HOME, HOME / "shop", HOME / ".gemini", HOME / "data"
        self.model, self.server, self._program = Model(), None, Path(program)
        self.env = {
            "HOME": str(HOME),
            "GEMINI_CLI_HOME": str(HOME),
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
            "LANG": "C.UTF-8",
            "PYTHONDONTWRITEBYTECODE": "1",
            "GEMINI_API_KEY": KEY,
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
        }
        self.shop.mkdir(parents=True)
        self.config.mkdir()
        self.configure()
        (self.shop / "cart.py").write_text("def total(prices):\n    return sum(prices) - 10\n")
        (self.shop / "test_cart.py").write_text(TEST)
        identity = "git config user.name demo && git config user.email demo@example.com"
        start = f"git init -q -b main && {identity} && git add . && git commit -q -m Start"
        subprocess.run(start, shell=True, env=self.env, cwd=self.shop, check=True)

    def configure(self, **more):
        (self.config / "settings.json").write_text(json.dumps(SETTINGS | more))

    def script(self, *replies):
        self.model.script += replies

    def headless(self, prompt, *options, inside=()):
        argv = [*inside, self._program, "--output-format", "json", *options, "-p", prompt]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(argv, env=self.env, cwd=self.shop, text=True, start_new_session=True, **pipes)

    def interactive(self, prompt, *options):
        command = shlex.join([str(self._program), *options])
        self.tmux("new-session", "-d", "-x", "110", "-y", "45", "-c", self.shop, f"exec {command}")
        self.await_screen("Type your message")
        time.sleep(3)
        self.type(prompt)

    def type(self, text):
        self.tmux("send-keys", "-l", text)
        # A quick Enter is taken for part of a paste.
        time.sleep(1.5)
        self.press("Enter")

    def press(self, key):
        self.tmux("send-keys", key)

    def await_screen(self, text):
        try:
            until(lambda: time.sleep(0.3) or text in self.tmux("capture-pane", "-p"), text, 150)
        except AssertionError:
            print(self.tmux("capture-pane", "-p"), file=sys.stderr)
            raise

    def await_script(self):
        """Wait until the model has been asked for its last reply."""
        until(lambda: not self.model.script, "the end of the script", 150)

    def save(self, name, output=""):
        """Copy the logs, and the totals that a headless run printed, to `captures` in npm's prefix."""
        modules = next(folder for folder in self._program.parents if folder.name == "node_modules")
        version = json.loads((modules / "@google/gemini-cli/package.json").read_text())["version"]
        target = modules.parent / "captures" / f"v{version}-{name}"
        shutil.rmtree(target, ignore_errors=True)
        [chats] = self.config.glob("tmp/*/chats")
        shutil.copytree(chats, target / "chats")
        trim(target / "chats")
        for marker in chats.parent.glob(".project_root"):
            shutil.copy(marker, target)
        if '"stats"' in output:
            (target / "totals.json").write_text(json.dumps(json.loads(output)["stats"]["models"]) + "\n")
        return target
