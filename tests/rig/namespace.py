"""Run scenarios with a real agent program, each apart from this machine.

It needs Linux, root, unshare and ip. Each scenario gets an empty environment, a temporary home, its own /tmp and a
network of loopback alone, and its process namespace ends whatever it started.
"""

import os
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
        _replace_tmp(keep=[program, home, __file__, sys.prefix, sys.base_prefix, Path.cwd()])
        print(f"{name}: {scenarios[name](make_rig(program, Path(home)))}")
        return None
    if not program or not set(names) <= set(scenarios):
        return f"{usage}\nScenarios: {', '.join(scenarios)}"
    failed = [name for name in names or scenarios if not _passes(program, name)]
    return f"Failed: {', '.join(failed)}" if failed else None


def _raise_loopback():
    assert not [link for _, link in socket.if_nameindex() if link.startswith(("eth", "en", "wl"))], "not isolated"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def _replace_tmp(keep):
    """Mount an empty /tmp, in which only the folders that hold these paths stay visible."""
    paths = [Path(each).resolve() for each in keep]
    kept = {Path(*path.parts[:3]) for path in paths if Path("/tmp") in path.parents}
    handles = {folder: os.open(folder, os.O_RDONLY | os.O_DIRECTORY) for folder in kept}
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/tmp"], check=True)
    for folder, handle in handles.items():
        folder.mkdir()
        source = f"/proc/{os.getpid()}/fd/{handle}"
        subprocess.run(["mount", "--no-canonicalize", "--bind", source, folder], check=True)
        os.close(handle)


def _passes(program, name):
    with tempfile.TemporaryDirectory() as home:
        script = [sys.executable, Path(sys.argv[0]).resolve(), "--inside", Path(program).resolve(), name, home]
        environment = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": home}
        return subprocess.run([*UNSHARE, *REAPER, *script], env=environment).returncode == 0
