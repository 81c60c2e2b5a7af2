import json
import re
import shlex
from pathlib import Path

import pytest
import typer.main

import headway
from headway.config import load
from tests.cli.command import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def code_blocks(*languages):
    pattern = rf"^```(?:{'|'.join(languages)})\n(.*?)^```"
    return [block for page in PAGES for block in re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []


def test_the_configuration_examples_load(tmp_path):
    examples = [block for block in code_blocks("toml") if "[project" not in block]  # Not a pyproject.toml.
    assert examples
    for example in examples:
        (tmp_path / "headway.toml").write_text(example)
        load(tmp_path / "headway.toml")


def test_the_event_examples_are_read(tmp_path):
    page = (ROOT / "docs/reference/events.md").read_text()
    examples = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "events.jsonl").write_text(example)
        report = headway.check(tmp_path / "events.jsonl", now="last")
        first = json.loads(example.splitlines()[0])
        assert report.problems == []
        assert first.get("run", first.get("waiter")) in {run.run for run in report.runs}


def test_the_shell_examples_use_real_commands_and_flags():
    lines = [
        line for block in code_blocks("sh", "console") for line in re.findall(r"\bheadway ([a-z][^|&)\n]*)", block)
    ]
    assert lines
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line.partition(" -- ")[0], comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags, line
