import os

import pytest
from typer.testing import CliRunner

from headway.config import default_path, load
from headway.config.review import task_warnings
from headway.install.test_command import find_test_command
from tests.cli.command import app
from tests.outcomes.drivers import make_shop
from tests.outcomes.world import git

OTHER = '# Mine.\nretention = "7d"\n\n[[task]]\nname = "shop"\nmatch = { agent = "reporter" }\n\n[alerts]\nlink = "http://a"'


def init(*arguments, answer=None):
    ended = CliRunner().invoke(app, ["init", *arguments], input=answer)
    return ended.exit_code, " ".join(ended.output.split())


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := make_shop(tmp_path / "shop", Makefile="test:\n\techo >> ../ran\n"))
    return folder


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"Makefile": "lint test: deps\n\tpytest\n", "test_a.py": ""}, "make test"),
        ({"Makefile": "test := 1\n", "go.mod": ""}, "go test ./..."),
        ({"justfile": "\ufefftest *args:\r\n  x\r\n"}, "just test"),
        ({"mise.toml": '[tasks.test]\nrun = "x"'}, "mise run test"),
        ({"package.json": '\ufeff{"scripts": {"test": "jest"}}'}, "npm test"),
        ({"package.json": '{"scripts": {"test": "jest"}}', "pnpm-lock.yaml": ""}, "pnpm test"),
        ({"package.json": '{"scripts": {"test": "echo Error: no test specified"}}'}, None),
        ({"package.json": "[", "Cargo.toml": ""}, "cargo test"),
        ({"tests/unit/test_a.py": "def test(): pass"}, "pytest -q"),
        ({"tests/test_a.py": "import unittest"}, "python3 -m unittest discover -s tests"),
        ({"test_a.py": "", "uv.lock": ""}, "uv run pytest -q"),
        ({"test_a.py": "", ".venv/bin/python": "", ".venv/bin/pytest": ""}, "./.venv/bin/python -m pytest -q"),
        ({"README.md": ""}, None),
    ],
)
def test_the_test_command_is_found(tmp_path, monkeypatch, files, command):
    monkeypatch.setenv("PATH", "")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert " ".join(find_test_command(tmp_path) or ()).replace(str(tmp_path), ".") == (command or "")


def test_a_yes_tries_the_tests_once_and_guards_the_repository_and_its_worktrees(shop, tmp_path, monkeypatch):
    git(shop, "worktree", "add", tmp_path / "tree")
    monkeypatch.chdir(tmp_path / "tree")
    code, said = init(answer="y\n")
    [task] = load(default_path()).tasks
    assert (code, "outside any agent's sandbox" in said, (tmp_path / "ran").read_text()) == (0, True, "\n")
    assert (task.folder, task.worktrees, task.checks[0].argv) == (str(shop), True, ("make", "test"))
    written = default_path().read_bytes()
    assert (init("--yes")[0], default_path().read_bytes()) == (0, written)


def test_a_no_runs_and_writes_nothing(shop, tmp_path):
    assert (init(answer="n\n")[0], (tmp_path / "ran").exists(), default_path().exists()) == (1, False, False)


def test_with_nobody_to_ask_it_writes_only_the_template(shop, tmp_path):
    assert (init()[0], (tmp_path / "ran").exists(), load(default_path()).tasks) == (0, False, ())


@pytest.mark.parametrize("text", [OTHER, "\ufeff" + OTHER.replace("\n", "\r\n") + "\r\n"])
def test_an_existing_file_keeps_all_that_it_had(shop, tmp_path, text):
    (file := tmp_path / "headway.toml").write_bytes(text.encode())
    assert init(str(file), "--yes")[0] == 0
    assert file.read_bytes().startswith(text.encode())
    assert file.read_bytes().count(b"\r\n") in (0, file.read_bytes().count(b"\n"))
    assert ([task.name for task in load(file).tasks], load(file).alerts.link) == (["shop", "shop-2"], "http://a")


@pytest.mark.parametrize("text", ["retention = ", 'task = [{ name = "a" }]'])
def test_a_file_that_cannot_take_the_task_is_left_alone(shop, tmp_path, text):
    (file := tmp_path / "headway.toml").write_text(text)
    assert (init(str(file), "--yes")[0], file.read_text()) == (2, text)


@pytest.mark.parametrize(
    ("recipe", "code", "words"),
    [("false", 0, "It fails today"), ("no-such", 1, "could not run"), ("echo Ran 0 tests in 0s", 1, "ran no tests")],
)
def test_red_tests_are_guarded_but_a_command_that_cannot_run_is_not(shop, recipe, code, words):
    (shop / "Makefile").write_text(f"test:\n\t{recipe}\n")
    ended, said = init("--yes")
    assert (ended, words in said, default_path().exists()) == (code, True, not code)


def test_a_folder_s_name_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := make_shop(tmp_path / 'caf\u00e9 "1" \\ [x]', Makefile="test:\n\ttrue\n"))
    assert (init("--yes")[0], load(default_path()).tasks[0].folder) == (0, os.fspath(folder))


@pytest.mark.parametrize(
    ("command", "is_missing"),
    [
        ('argv = ["no-such", "-q"]', True),
        ('shell = "no-such -q | tail"', True),
        ('argv = ["./run"]', True),
        ('shell = "cd api && true"', False),
        ('shell = "CI=1 true"', False),
        ('argv = ["sh"]', False),
    ],
)
def test_config_check_warns_of_a_program_that_does_not_exist(tmp_path, command, is_missing):
    (file := tmp_path / "headway.toml").write_text(
        f'[[task]]\nname = "a"\nfolder = "."\nchecks = [{{ type = "command", {command} }}]'
    )
    assert any("does not exist" in each for each in task_warnings(load(file).tasks[0])) == is_missing
