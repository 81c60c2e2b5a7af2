"""Which commands only show files, and which are not meant to finish."""

import pytest

from headway.detection.commands import is_service, only_reads_files


@pytest.mark.parametrize(
    ("command", "reads"),
    [
        ('rg -n "failed|error" src', True),
        ("grep -rn 'a -> b' . 2>/dev/null | head", True),
        ("echo '== cart =='; nl -ba cart.py | sed -n '1,80p'", True),
        ("git --no-pager diff && find . -name '*.py'", True),
        ("Get-Content cart.py | Select-Object -First 80", True),
        ("echo failed", False),
        ("cd shop && gh pr merge", False),
        ("git branch -D old", False),
        ('cat "$(make path)"', False),
        ("sed -Ei 's/a/b/' cart.py", False),
        ("find . -name '*.pyc' -delete", False),
        ("cat a > b", False),
        (None, False),
    ],
)
def test_a_command_only_reads_if_each_part_does(command, reads):
    assert only_reads_files(command) == reads


@pytest.mark.parametrize(
    ("command", "serves"),
    [
        ("cd web && npm run dev", True),
        ("npm run build -- --watch", True),
        ("bin/rails s", True),
        ("npm install && npm start", True),
        ("cd server && make", False),
        ("cargo test -p server", False),
        ("./deploy.sh --env dev", False),
        ("gh run watch", False),
    ],
)
def test_a_service_is_known_by_what_runs_and_not_by_where(command, serves):
    assert is_service(command) == serves
