"""`headway init`: guard the current repository with its own tests, or write a headway.toml to start from."""

import json
import math
import os
import shlex
import time
import tomllib
from importlib.resources import files
from itertools import count
from pathlib import Path

import typer

from headway.cli.config import File
from headway.cli.options import Yes, load_config
from headway.cli.output import console, fail, failing_on
from headway.client.git_project import git_project, work_tree
from headway.config import Config, default_path
from headway.config.checks import CommandCheck
from headway.config.loading import FILE_NAME, convert
from headway.install import InstallError
from headway.model.events import Started
from headway.model.time import duration_text

TRIAL_TIMEOUT_S = 1800.0
TIMEOUT_OVER_TRIAL = 3
NOT_ADDED = 1


def init(file: File = None, yes: Yes = False) -> None:
    """Check agents' work with this repository's tests.

    It finds the test command, tries it once, and adds a guard for the repository and all its worktrees to headway.toml.
    Elsewhere, it writes a commented headway.toml to start from. Exits with 1 if it did not add the guard.
    """
    from headway.install.change import Change, read_exact
    from headway.install.test_command import find_test_command

    target = Path(os.path.expanduser(file or default_path())).absolute()
    target = target / FILE_NAME if os.path.isdir(target) else target
    exists, out = os.path.lexists(target), console()
    top = work_tree(os.getcwd())
    argv = find_test_command(Path(top)) if top else None
    if top and not argv:
        out.paragraph("Headway found no test command in this repository, so it added no guard.")
    guard = _guard(Path(top), argv, load_config(target) if exists else Config(), yes) if top and argv else None
    if exists and not guard:
        fail(f"{target} already exists, and was not changed")
    with failing_on(InstallError):
        before = read_exact(target)
        start = files("headway.config").joinpath("template.toml").read_text("utf-8") if before is None else before
        Change(target, before, _with_guard(start, guard, target) if guard else start).apply()
    out.row(f"Added this to {target}:" if guard else f"Wrote {target}")
    for line in ["", *guard.splitlines(), ""] if guard else ():
        out.row(f"  {line}".rstrip())
    if target != default_path().absolute():
        out.row(f"To use it, pass --config {shlex.quote(str(target))} or set HEADWAY_CONFIG.")
    elif guard:
        out.paragraph("While `headway serve` runs, each run that changes this repository is now checked.")
    else:
        out.row("Edit it, and then run `headway config check`.")


def _guard(top: Path, argv: tuple[str, ...], config: Config, yes: bool) -> str | None:
    """Ask, try the command, and return the task's text. Return None if there is nobody to ask."""
    from headway.outcomes import git
    from headway.outcomes.checks.run import attempt
    from headway.outcomes.context import CheckContext
    from headway.outcomes.matching import task_for

    out, context, project = console(), CheckContext(folder=top, began_at=time.time()), git_project(str(top)).project
    run = Started(id="-", run="-", operation="-", source="-", observed_at=0, project=project)
    if (task := task_for(config.tasks, run, str(top))) and task.checks:
        out.paragraph(f"The task {task.name!r} already checks this repository. Nothing was changed.")
        raise typer.Exit
    if task:
        fail(f"the task {task.name!r} already matches this repository, and only one can apply; add `checks` to it")
    out.row("This repository's tests run with: ", (shlex.join(argv), "bold"))
    out.paragraph(
        "Headway will run that whenever an agent has changed the repository or one of its worktrees. It runs under"
        " your account, outside any agent's sandbox, and so runs whatever code the agent wrote."
    )
    try:
        if not (yes or typer.confirm("Try it once now, and add the guard?")):
            out.row("Nothing was changed.")
            raise typer.Exit(NOT_ADDED)
    except typer.Abort:
        out.row("\nThere was no answer, so no guard was added. Pass --yes to skip the question.")
        return None
    began_at = time.monotonic()
    report = attempt(CommandCheck(argv=argv, timeout=TRIAL_TIMEOUT_S), context)
    took_s = time.monotonic() - began_at
    for line in report.output.splitlines():
        out.row((f"  | {line.expandtabs()}", "dim"))
    if report.result == "inconclusive":
        out.paragraph(
            f"It could not run: {report.detail}. Nothing was changed. Mend that, and run `headway init` again."
        )
        raise typer.Exit(NOT_ADDED)
    if report.result == "passed" and report.tests and report.tests.total == 0:
        out.paragraph("It ran no tests, so it would verify anything. Nothing was changed.")
        raise typer.Exit(NOT_ADDED)
    if report.result == "passed":
        out.row(f"It passed in {duration_text(took_s)}.")
    else:
        out.paragraph(
            f"It fails today ({report.detail}). Headway looks for new failures, and verifies no run until it passes."
        )
    names = (f"{project}-{number}" if number > 1 else project for number in count(1))
    name = next(each for each in names if each not in {task.name for task in config.tasks})
    limit_s = TIMEOUT_OVER_TRIAL * took_s
    timeout = f', timeout = "{math.ceil(limit_s / 60)}m"' if limit_s > CommandCheck.default_timeout_s else ""
    return (
        f"[[task]]\nname = {_toml(name)}\nfolder = {_toml(str(next(iter(git.worktrees(top, context)), top)))}\n"
        f'worktrees = true\nchecks = [{{ name = "tests", type = "command", argv = {_toml(argv)}{timeout} }}]\n'
    )


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _with_guard(text: str, guard: str, target: Path) -> str:
    """Append the task, in the file's own line endings."""
    added = ("\n" if text.endswith("\n") else "\n\n") + guard
    text += added.replace("\n", "\r\n") if "\r\n" in text else added
    try:
        convert(tomllib.loads(text.encode().decode("utf-8-sig")), Config)
    except ValueError as error:
        fail(f"a `[[task]]` cannot be added at the end of {target} ({error}), so it was not changed")
    return text
