"""Run `headway` as a person would."""

import json
from pathlib import Path

from typer.testing import CliRunner

from headway.cli.app import build_app

app = build_app()

EXAMPLES = Path(__file__).parents[2] / "examples"


def headway(*arguments, input=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)


def verdicts(*arguments, input=None):
    report = json.loads(headway("check", *arguments, "--json", input=input).stdout)
    return {run["run"]: f"{run['state']}/{run['reason']}" for run in report["runs"]}


def flowing(text):
    """Without the line breaks and padding that the terminal's width decides."""
    return " ".join(text.split())
