"""Notice a failed stage of a shell check's pipe, which the last stage's success would hide.

`set -o pipefail` would change what the line does: a stage whose reader has closed the pipe would skip the rest of an
`&&` list, or satisfy a `!`. So the line runs as written, and a trap records the exit codes of each pipe.
"""

import re
import shlex
import shutil
import signal
from pathlib import Path

from headway.outcomes.context import CannotTellError
from headway.outcomes.process import Exit

# Pipes in `$(...)` are left alone, as by pipefail: there standard output is not the line's own.
_TRAPS = (
    "set -T; exec 19>&1; _headway_level=0; "
    "_headway() { if [[ /dev/fd/1 -ef /dev/fd/19 ]]; then "
    'if (( $# > 1 )); then echo "$*" >> %s; fi; '
    "if (( BASH_SUBSHELL != _headway_level )); then _headway_level=$BASH_SUBSHELL; "
    """trap '_headway "${PIPESTATUS[@]}"' EXIT; fi; fi; }; """
    """trap '_headway "${PIPESTATUS[@]}"' DEBUG EXIT; """
)
_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_BROKEN_PIPE = re.compile(rb"(?i)broken ?pipe|EPIPE")
_CURL_COULD_NOT_WRITE = 23


def shell_argv(line: str, codes_file: Path | None) -> list[str]:
    """Return the command that runs a line of shell, and if a file is given, records its pipes' exit codes there."""
    if not (codes_file and _PIPE.search(line)):
        return ["/bin/sh", "-c", line]
    if not (bash := shutil.which("bash") or shutil.which("/bin/bash")):
        raise CannotTellError("a command with a pipe needs bash, which is not installed", "missing_program")
    return [bash, "--posix", "-c", _TRAPS % shlex.quote(str(codes_file)) + line, "sh"]


def hidden_failure(line: str, codes_file: Path, ended: Exit) -> int | None:
    """Return the exit code of the first stage that failed in a pipe which succeeded."""
    closed = {0, 128 + signal.SIGPIPE} | ({_CURL_COULD_NOT_WRITE} if "curl" in line else set())
    # Python, Node and others ignore the signal, and exit with an error of their own.
    closed |= {1, 120} if _BROKEN_PIPE.search(ended.stderr) else set()
    pipes = [list(map(int, row.split())) for row in codes_file.read_text().splitlines()] if codes_file.exists() else []
    return next((code for codes in pipes if codes[-1] == 0 for code in codes if code not in closed), None)
