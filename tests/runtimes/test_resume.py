from types import SimpleNamespace

import pytest

from headway.runtimes.resume import rebuilt, resume_command

RUNTIMES = [object(), SimpleNamespace(resume_commands=[("acme", "--resume")])]


@pytest.mark.parametrize(
    ("id", "command"),
    [
        ("0198-ab_c", "acme --resume 0198-ab_c"),
        ("agent:main:matrix:!room:example.org", "acme --resume 'agent:main:matrix:!room:example.org'"),
        *((id, None) for id in ("--dangerously-skip-permissions", "-p", "", None, "a\nb", "a\\'b", "$(id)", "a" * 513)),
    ],
)
def test_an_id_is_one_argument_and_never_a_flag(id, command):
    assert resume_command(("acme", "--resume"), id) == command
    assert rebuilt(command, RUNTIMES) == command


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf a",
        "acme --resume --yolo",
        "acme --resume a --yolo",
        "acme --resume a;id",
        "acme --resume 'a",
        "acme",
        "",
    ],
)
def test_a_command_from_another_host_must_be_a_runtimes_own(command):
    assert rebuilt(command, RUNTIMES) is None
