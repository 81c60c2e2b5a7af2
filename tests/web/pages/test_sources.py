"""How the Sources page shortens paths."""

from pathlib import Path

import pytest

from headway.web.pages.sources import shorten_paths


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("the hour '/2' in '0 /2 * * */2'", None),
        ("POST /api/v1/events at http://host/tmp/x, and/or a /* glob */", None),
        ("{tmp}/a b/log: gone, as is '{tmp}/x' in 0 */2", "…/log: gone, as is '…/x' in 0 */2"),
        ("{home}/.codex/sessions and /elsewhere{home}/x", "~/.codex/sessions and /elsewhere{home}/x"),
    ],
)
def test_only_real_folders_are_hidden(tmp_path, text, shown):
    (tmp_path / "a b").mkdir()
    text, shown = (each.format(tmp=tmp_path, home=Path.home()) for each in (text, shown or text))
    assert shorten_paths(text, hides_folders=True) == shown
