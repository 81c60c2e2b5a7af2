"""Run scenarios with a real agent program, each apart from this machine.

It needs Linux, root, unshare and ip. Each scenario gets an empty environment, a temporary home and a network of
loopback alone, and its process namespace ends whatever it started.
"""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path

UNSHARE = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
# A shell is the namespace's first process, since it reaps orphans.
REAPER = ["sh", "-c", '"$@"; exit $?', "sh"]


def main(scenarios, make_rig, usage):
    """Handle `SCRIPT PROGRAM [SCENARIO...]`. Each scenario is called with `make_rig(program, home)`."""
    program, *names = sys.argv[1:] or [None]
    if program == "--inside":
        program, name, home = names
        _raise_loopback()
        print(f"{name}: {scenarios[name](make_rig(program, Path(home)))}")
        return None
    if not program or not set(names) <= set(scenarios):
        return f"{usage}\nScenarios: {', '.join(scenarios)}"
    failed = [name for name in names or scenarios if not _passes(program, name)]
    return f"Failed: {', '.join(failed)}" if failed else None


def _raise_loopback():
    assert not [link for _, link in socket.if_nameindex() if link.startswith(("eth", "en", "wl"))], "not isolated"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def _passes(program, name):
    with tempfile.TemporaryDirectory() as home:
        script = [sys.executable, Path(sys.argv[0]).resolve(), "--inside", Path(program).resolve(), name, home]
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": home}
        return subprocess.run([*UNSHARE, *REAPER, *script], env=environment).returncode == 0
