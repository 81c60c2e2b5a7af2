# ruff: noqa: SIM905
import random
import subprocess
import sys

import pytest

from headway.detection.commands import patch_paths, path_kind, read_command
from headway.detection.commands.reader import read_actions

WORDS = [
    *"; && || | & ( ) () { } $( ` ' \" \\ < > >> << <<< <<END END 2>&1 # ! $a a=$a$a $? ${ = - -- -c -C -m -i".split(),
    *"if then fi for in do done case esac set -e pipefail cd echo exit env timeout bash uv run docker exec".split(),
    *"git commit push stash pop init apply pytest go test npm yarn workspace make python sed rm mv tee find".split(),
    *"-exec grep head tail cat a.py /tmp ~ . tox nx".split(),
    *["\n", "\0", "\r", "\u2028", "\x0b", "\ud800", "sed -n", "git status"],
]
LINES = ["", "FAIL", "OK", "1 passed in 0.1s", "ok  \ta\t0.1s", "[a 1234567] a", "0", "fatal: a", "\x1b[", "0 pass"]


def test_no_command_raises_and_the_quick_exit_loses_nothing():
    chance = random.Random(7)
    for _ in range(4000):
        words = chance.choices(WORDS, k=chance.randrange(12))
        command = "".join(word + chance.choice(["", " ", " ", " "]) for word in words)
        output = "\n".join(chance.choices(LINES, k=chance.randrange(4)))
        cwd, ok = chance.choice(["/repo", "", None]), chance.choice([True, False, None])
        actions = read_command(command, cwd, output, ok)
        assert actions == read_actions(command, cwd, output, ok, None, False), command
        assert {action.result for action in read_command(words, cwd, output, ok)} <= {"passed", "failed", "unclear"}
        assert path_kind(command, cwd) in ("code", "docs", "scratch")


@pytest.mark.parametrize("piece", ["(", "$(", '"$(', "{ ", "a=$a$a;", "pytest|", "cd a;", "<<a ", "env ", "--- ", "1 "])
def test_huge_input_is_read(piece):
    huge = piece * 20_000
    assert read_command(f"git push -q\n{huge}", "/repo", huge, None)[0].kind == "push"
    assert read_command("pytest | tail", "/repo", f"{huge}\n1 failed in 0.1s", True)[0].result == "failed"
    assert patch_paths(f"{huge}\nx\n+++ ") == []


def test_a_command_that_only_reads_loads_no_parser():
    program = (
        "import sys; before = set(sys.modules); from headway.detection.commands import read_command;"
        "read_command('git status && ls | head', None, '', True); print(*set(sys.modules) - before)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "headway.detection.commands" in loaded
    assert not {"typing", "headway.detection.commands.syntax"} & set(loaded)
