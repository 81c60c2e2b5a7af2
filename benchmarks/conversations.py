"""Time `headway check` on real conversations by the wall clock, against `json.loads` and another checkout.

    python benchmarks/conversations.py FOLDER [--megabytes N] [--against PYTHON] [--rounds 5]

With --megabytes, the folder's logs are copied under new ids until they fill that much. --against names the Python of
an environment that has another version of Headway.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil
from check import PARSE_ONLY, check

_UUID_START = re.compile(r"\b[0-9a-f]{8}(?=(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


def with_new_ids(text: str, copy: int) -> str:
    return _UUID_START.sub(lambda found: f"{int(found[0], 16) ^ copy:08x}", text)


def fill(target: Path, source: Path, size: int) -> None:
    logs = {str(path.relative_to(source)): path.read_text() for path in source.rglob("*.jsonl")}
    for copy in count():
        for name, text in logs.items():
            path = target / str(copy) / with_new_ids(name, copy)
            path.parent.mkdir(parents=True, exist_ok=True)
            size -= path.write_text(with_new_ids(text, copy))
        if size <= 0:
            return


def start(command: list[str], home: str) -> psutil.Popen:
    with Path(home, "output").open("wb") as out:
        return psutil.Popen(
            command, stdout=out, stderr=subprocess.DEVNULL, env={"PATH": os.environ["PATH"], "HOME": home}
        )


def seconds(command: list[str], home: str) -> float:
    began = time.perf_counter()
    status = start(command, home).wait()
    took_s = time.perf_counter() - began
    # Real logs have damaged lines, so a check's exit code says little.
    assert status == 0 or json.loads(Path(home, "output").read_bytes())["runs"], command
    return took_s


def peak_megabytes(command: list[str], home: str) -> float:
    """The resident memory of the process and its workers together, which counts their shared libraries twice."""
    process, peak = start(command, home), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
        time.sleep(0.02)
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--megabytes", type=int)
    parser.add_argument("--against")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with TemporaryDirectory(prefix="headway-benchmark-") as home:
        folder = options.folder
        if options.megabytes:
            fill(folder := Path(home, "logs"), options.folder, options.megabytes * 10**6)
        others = {"json.loads": [sys.executable, "-c", PARSE_ONLY, str(folder)]}
        others |= {"the other version": [options.against, *check(folder)]} if options.against else {}
        own = [sys.executable, *check(folder)]
        rounds = [[seconds(each, home) for each in (own, *others.values())] for _ in range(options.rounds)]
        size = sum(path.stat().st_size for path in folder.rglob("*.jsonl")) / 1e6
        print(
            f"{size:.0f} MB: {median(each[0] for each in rounds):.1f} s, {peak_megabytes(own, home):.0f} MB of memory"
        )
        for index, name in enumerate(others, 1):
            ratios = sorted(each[0] / each[index] for each in rounds)
            print(f"  {median(ratios):.2f} times {name} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()
