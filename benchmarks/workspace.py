"""Noting a workspace of 50,000 files, against `git status`: python -m benchmarks.workspace"""

import os
import statistics
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from headway.outcomes.context import CheckContext
from headway.outcomes.workspace.host import Host
from headway.outcomes.workspace.inspection import note_start

FOLDERS, FILES_PER_FOLDER, ROUNDS = 1000, 50, 15


def git(folder: Path, *arguments: str) -> None:
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "gc.auto=0")
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True, stdout=subprocess.DEVNULL)


def make_repository(top: Path) -> list[Path]:
    paths = [top / f"package{i}/module{j}.py" for i in range(FOLDERS) for j in range(FILES_PER_FOLDER)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"NAME = {path.name!r}\n" * 20)
        os.utime(path, (time.time() - 60,) * 2)
    for command in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Start")):
        git(top, *command)
    return paths


def compare(top: Path, label: str) -> None:
    status, noting = [], []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        git(top, "status")
        middle = time.perf_counter()
        # A new host each round, so that no file's hash is remembered.
        assert note_start(Host(None, b"key"), CheckContext(folder=top, began_at=time.time()))
        status.append(middle - began)
        noting.append(time.perf_counter() - middle)
    baseline, measured = statistics.median(status), statistics.median(noting)
    print(f"{label}: git status {baseline * 1000:.0f} ms, noting {measured * 1000:.0f} ms, {measured / baseline:.2f}x")


def main() -> None:
    with TemporaryDirectory() as scratch:
        os.environ["HOME"] = scratch
        paths = make_repository(top := Path(scratch, "repository"))
        compare(top, "clean")
        for path in paths[::100]:
            path.write_text("EDITED = True\n" * 500)
        compare(top, "500 files edited")


if __name__ == "__main__":
    main()
