"""Read what a shell command did from its text and its result: edits, test runs, commits and pushes.

The hook imports this package after every shell call, so the parser is loaded only for a command that may do more
than read.
"""

import re
from collections.abc import Sequence

from headway.detection.commands.action import Action
from headway.detection.commands.paths import patch_paths, path_kind

__all__ = ["Action", "is_service", "only_reads_files", "patch_paths", "path_kind", "read_command"]

_READERS = frozenset({"cat", "cd", "echo", "grep", "head", "jq", "ls", "nl", "pwd", "rg", "sort", "tail", "tree", "wc"})
_READING_PAIRS = ("sed -n ", "git status", "git diff", "git log", "git show", "git branch", "git rev-parse", "gh ")
_FILE_READER = (
    r"(?:cat|bat|cd|echo|printf|e?grep|rg|head|tail|jq|ls|nl|pwd|sort|uniq|cut|tr|tree|wc|stat|diff|awk|true"
    r"|find(?!.* -(?:delete|exec))|sed(?!.* -(?:\w*i|-in-place))|Get-Content|Get-ChildItem|Select-String|Select-Object"
    r"|git (?:--no-pager |-C \S+ )*(?:status|diff|log|show|grep|blame|ls-files|rev-parse))(?: |$)"
)
# Quoted text that runs nothing, and redirections that write nothing.
_INERT = r"""'[^']*'|"(?:[^"\\`$]|\\.|\$(?!\())*"|2>&1|2> ?/dev/null"""
_SERVICE = (
    r"(?<![\w/.-])(?:[\w./-]*[/:._-])?(?:dev|serve|(?:run|dev)?server|start|preview|watch|storybook)(?:\.\w+)?(?![\w/:-])"
    r"|\b(?:uvicorn|gunicorn|nodemon|ngrok|jupyter|port-forward|(?:flask|streamlit) run|compose up|tail -\w*[fF])\b"
    r"|\b(?:node|python3?) (?:\S*/)?app\.\w+|\bvite\b"
    r"|\b(?:rails s|php -S|mongod|postgres -D|sleep infinity|ssh -\w*N\w*|bootRun|spring-boot:run)\b"
)
# In these, a service's word is only the name of a folder or an environment.
_NAMES = r"(?:\bcd| -C|\benv|--stage|--profile|--prefix|--filter)[ =]\S+"
_FINITE = r"\bgh (?:run|pr)\b|\b(?:pytest|(?<= )test(?= |$)|build|install)\b(?![^;&|\n]*watch)[^;&|\n]*$"
_SEPARATORS = str.maketrans(";|&(`", "\n\n\n\n\n")


def read_command(
    command: str | Sequence[str],
    cwd: str | None,
    output: str,
    ok: bool | None,
    exit_code: int | None = None,
    *,
    is_running: bool = False,
) -> list[Action]:
    """Return what a command did, in order.

    `ok` is the runtime's success flag, or None if it gave none. `is_running` says that the command has not ended.
    """
    if isinstance(command, str) and _only_reads(command):
        return []
    from headway.detection.commands.reader import read_actions

    return read_actions(command, cwd, output, ok, exit_code, is_running)


def only_reads_files(command: object) -> bool:
    """Return whether a command does nothing but show files, so that its output is their content."""
    if not isinstance(command, str) or ">" in (bare := re.sub(_INERT, "", command[:4000])):
        return False
    parts = list(filter(None, map(str.strip, bare.translate(_SEPARATORS).split("\n"))))
    # `echo` may head a file, but alone it prints what the agent says, which may well be an error.
    shows_files = any(not part.startswith(("echo", "printf", "cd")) for part in parts)
    return shows_files and all(re.match(_FILE_READER, part) for part in parts)


def is_service(command: object) -> bool:
    """Return whether a command looks like a server or a watcher, which is not meant to finish."""
    text = re.sub(_NAMES, "", str(command)[:2000])
    return bool(re.search(_SERVICE, text)) and not re.search(_FINITE, text)


def _only_reads(command: str) -> bool:
    """Recognise the commonest commands without parsing them. Anything doubtful is left to the parser."""
    command = command.replace("2>&1", "").replace("2>/dev/null", "")
    if ">" in command or ("sed " in command and " -i" in command):
        return False
    parts = filter(None, map(str.strip, command.translate(_SEPARATORS).split("\n")))
    return all(part.partition(" ")[0] in _READERS or part.startswith(_READING_PAIRS) for part in parts)
