import pytest
from typer.testing import CliRunner

from tests.cli.command import app


@pytest.mark.parametrize("group", ["", *(group.name for group in app.registered_groups)])
def test_no_summary_is_cut_off(group):
    listing = CliRunner().invoke(app, [*group.split(), "--help"], terminal_width=78).output.partition("Commands:")[2]
    assert listing
    assert "..." not in listing
