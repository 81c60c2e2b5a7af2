"""Follow a script's control flow: which commands ran, in which folder, and which are known to have succeeded.

A script has one exit status and one output. The status is traced back through `&&`, `set -e` and pipes, and the text
that the script echoes shows which branches it took and which output is whose.
"""

# ruff: noqa: SIM905 (a list of words takes a line for each)

from __future__ import annotations

import re

from headway.detection.commands.paths import resolve
from headway.detection.commands.syntax import EXPANDS, Chain, Command, Pipeline, Script, parse
from headway.detection.commands.wrappers import ASSIGNMENT, program_name, unwrap

_MAX_STEPS = 300
_MAX_WORDS = 300
_MAX_VALUE = 500
_MAX_SHELLS = 4
_SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "fish", "pwsh", "powershell"})
_RARELY_FAIL = frozenset(
    "cd pushd popd echo printf export unset set source . true : sleep mkdir tail head tee cat sort wc cut pwd".split()
)
# These say so when they fail, under their own name.
_COMPLAIN = frozenset({"git", "cp", "mv", "rm", "sed", "chmod", "touch", "ln"})
_FAIL_SILENTLY = frozenset({"test", "[", "[[", "grep", "rg", "diff", "cmp", "command", "which", "false"})
_TROUBLE = r"(?i)error|fail|fatal|panic|not found|no such|cannot|denied|issues:|\.\w{1,4}:\d+:\d+"
# How bun, npm, just, task, mise and make name the task that failed.
_FAILED_TASK = (
    r"""(?:script|Recipe|run task) ["`]([\w:-]+)["`](?: exited| failed|:)|\[([\w:-]+)\] ERROR task failed|"""
    r"\*\*\* \[(?:\S+ )?([\w-]+)\] Error"
)
_NO_FOLDER = r"cd:(?:\d+:)? (?:.{0,300}: )?(?i:no such file|can't cd)"
_VARIABLE = re.compile(EXPANDS + r"(?:\{(\w+)(?::?-[^{}]{0,200})?\}|(\w+))?")
_STATUS = re.compile(EXPANDS + r"(?:\?|\{?(?i:pipestatus)(?:\[[01]\])?\}?)")


class Step:
    """A simple command that ran, or may have."""

    def __init__(self, words: list[str], folder: str | None, has_run: bool, ok: bool | None) -> None:
        self.words, self.folder = words, folder
        self.name = program_name(words[0]) if words else ""
        self.has_run = has_run
        """False if that is unknown."""
        self.ok = ok
        self.wrappers: list[str] = []
        self.writes: list[str] = []
        self.stdin = ""
        self.source: Step | None = None
        """The command that is piped into it."""
        self.filters: list[Step] = []
        """The commands that its output is piped through."""
        self.is_background = False
        self.span = (0, 0)
        """The part of the output that holds whatever it printed."""


def trace(script: Script, cwd: str | None, output: str, ok: bool | None) -> list[Step]:
    """List a script's simple commands in order."""
    tracer = _Tracer(cwd, output, ok)
    tracer.script(script, True, ok)
    start = 0
    waiting: list[Step] = []
    for step in tracer.steps:
        step.span = start, len(output)
        waiting.append(step)
        heading = step.name == "echo" and step.has_run and not (step.writes or step.filters) and _echoed(step.words)
        if heading and (found := output.find(f"\n{heading}\n", start)) >= 0 and tracer.is_in_order(heading):
            for earlier in waiting:
                earlier.span = start, found
            start, waiting = found + 1, []
    return tracer.steps


def _echoed(words: list[str]) -> str:
    return " ".join(word for word in words[1:] if word not in ("-e", "-n")).replace("\\n", "\n").strip()


def _is_returned(following: Chain, last: Chain) -> bool:
    """Say whether the script saves the status here, as in `status=$?`, and exits with it."""
    name, _, value = "".join(following[0][1][0].words[:1]).partition("=")
    return value == EXPANDS + "?" and last[0][1][0].words == ["exit", EXPANDS + name]


class _Tracer:
    def __init__(self, cwd: str | None, output: str, ok: bool | None) -> None:
        self.steps: list[Step] = []
        self._output, self._folder, self._previous_folder = output, cwd, cwd
        self._variables = {"TMPDIR": "/tmp", "TMP": "/tmp", "TEMP": "/tmp", "HOME": "~"}
        if home := re.match(r"/(?:Users|home)/[^/]+|/root\b", cwd or ""):
            self._variables["HOME"] = home[0]
        self._has_pipefail = self._has_errexit = False
        self._shells = 0
        self._ok = ok
        self._pipe_status: tuple[Command, bool] | None = None

    def is_in_order(self, heading: str) -> bool:
        """Say whether an echoed line can divide the output: no program printed the same line."""
        echoes = sum(step.name == "echo" and _echoed(step.words) == heading for step in self.steps)
        return self._output.count(f"\n{heading}\n") == echoes

    def script(self, script: Script, has_run: bool, ok: bool | None) -> None:
        for at, chain in enumerate(script):
            if len(self.steps) >= _MAX_STEPS:
                return
            if at == len(script) - 1 or _is_returned(script[at + 1], script[-1]):
                status = ok
            elif self._has_errexit and ok and len(chain) == 1:
                status = True
            else:
                status = self._echoed_status(chain, script[at + 1 : at + 3])
            first = len(self.steps)
            self._chain(chain, has_run, status)
            if self._has_errexit and not ok and any(step.name not in _RARELY_FAIL for step in self.steps[first:]):
                has_run = False

    def _echoed_status(self, chain: Chain, following: Script) -> bool | None:
        """Read the status that a following `echo $?` printed, directly or through a variable."""
        commands = [later[0][1][0].words for later in following]
        words = commands[0]
        if len(commands) == 2 and len(words) == 1 and ASSIGNMENT.match(words[0]):
            name, _, value = words[0].partition("=")
            words = [word.replace(EXPANDS + name, value) for word in commands[1]]
        if (
            words[:1] != ["echo"]
            or len(parts := _STATUS.split(text := _echoed(words)[:200])) != 2
            or EXPANDS in parts[0]
        ):
            return None
        end = re.escape(parts[1].partition(EXPANDS)[0]) + ("" if EXPANDS in parts[1] else "$")
        codes = {code == "0" for code in re.findall(rf"(?m)^{re.escape(parts[0])}(\d{{1,3}}){end}", self._output)}
        if len(codes) != 1:
            return None
        if EXPANDS + "?" in text:
            return True in codes
        self._pipe_status = chain[-1][1][0], codes.pop()
        return None

    def _chain(self, chain: Chain, has_run: bool, ok: bool | None) -> None:
        chain = chain[:_MAX_STEPS]
        if chain[-1][1][-1].is_background:
            ok = None
        # `after[i]` is the status of the chain up to pipeline `i`.
        after: list[bool | None] = [None] * len(chain)
        after[-1] = ok
        for at in range(len(chain) - 1, 0, -1):
            joiner, pipeline = chain[at]
            words = pipeline[0].words
            text = _echoed(words) if words[:1] == ["echo"] and len(pipeline) == 1 and not pipeline[0].writes else ""
            if text and after[at] is not False and f"\n{text}\n" in self._output:
                after[at - 1] = joiner == "&&"
            elif after[at] is (joiner == "&&"):
                after[at - 1] = after[at]
            elif after[at] is False and self._rarely_fails(pipeline):
                after[at - 1] = False
            elif after[at] is False and joiner == "&&" and self._is_blamed(words, chain[:at]):
                after[at - 1] = True
        before: bool | None = True
        for (joiner, pipeline), status in zip(chain, after, strict=True):
            if len(self.steps) >= _MAX_STEPS or (joiner and before is (joiner == "||")):
                continue
            runs = not joiner or before is not None
            is_own = (runs and has_run) or (status is True and joiner != "||")
            if not self._run_pipeline(pipeline, has_run and runs, status if is_own else None):
                return
            if runs and (self._rarely_fails(pipeline) or (status is None and self._shows_no_failure(pipeline))):
                status = True
            before = status

    def _is_blamed(self, words: list[str], earlier: Chain) -> bool:
        """Say whether a task runner names this command's task, and no earlier one's, as the one that failed."""
        tasks = {"".join(groups) for groups in re.findall(_FAILED_TASK, self._output[-1000:])}
        return not tasks.isdisjoint(words) and all(tasks.isdisjoint(pipeline[0].words) for _, pipeline in earlier)

    def _shows_no_failure(self, pipeline: Pipeline) -> bool:
        """Say whether a command of unknown status would have left a complaint in the output, and left none."""
        words = pipeline[-1].words
        name = words[0] if words else ""
        if name in _COMPLAIN and (name != "git" or words[1:2] in (["add"], ["mv"], ["rm"])):
            return not re.search(rf"\n(?:{name}|fatal|error|hint): ", self._output[:4000])
        is_calm = self._ok and len(self._output) < 4000 and not re.search(_TROUBLE, self._output)
        return bool(is_calm) and name not in _FAIL_SILENTLY and not pipeline[-1].writes

    def _rarely_fails(self, pipeline: Pipeline) -> bool:
        commands = pipeline if self._has_pipefail else pipeline[-1:]
        return all(
            (not command.body and all(ASSIGNMENT.match(word) for word in command.words) and not command.substitutions)
            or (command.words[:1] and command.words[0] in _RARELY_FAIL)
            for command in commands
        )

    def _run_pipeline(self, pipeline: Pipeline, has_run: bool, ok: bool | None) -> bool:
        """Add a pipeline's steps. Return False if it is a `cd` that failed."""
        words = pipeline[0].words
        if words[:1] == ["cd"] and re.search(_NO_FOLDER, self._output[:4000]):
            return False
        if pipeline[0].is_negated and ok is not None:
            ok = not ok
        earlier: list[Step] = []
        for command in pipeline[:16]:
            status = ok if command is pipeline[-1] or (self._has_pipefail and ok) else None
            if self._has_pipefail and ok is False and len(pipeline) > 1:
                status = False if command is pipeline[0] and self._only_copies(pipeline[1:]) else None
            if self._pipe_status and self._pipe_status[0] is command:
                status = self._pipe_status[1]
            first = len(self.steps)
            self._command(command, has_run, status)
            added = self.steps[first:]
            for step in added:
                step.is_background |= pipeline[-1].is_background
            if added and earlier:
                added[-1].source = earlier[-1]
                for step in earlier:
                    step.filters.append(added[-1])
            earlier += added
        return True

    @staticmethod
    def _only_copies(commands: Pipeline) -> bool:
        return all(command.words[:1] in (["tee"], ["tail"], ["cat"]) for command in commands)

    def _command(self, command: Command, has_run: bool, ok: bool | None) -> None:
        if len(self.steps) >= _MAX_STEPS:
            return
        words = [self._expand(word) for word in command.words[:_MAX_WORDS]]
        inner, wrappers, folder = unwrap(words)
        for script in command.substitutions:
            self._subshell(script, has_run, None if inner else ok)
        writes = [resolve(self._expand(word), self._folder) for word in command.writes[-2:]]
        first = len(self.steps)
        step = Step(inner, resolve(folder, self._folder) if folder else self._folder, has_run, ok)
        if command.opener:
            self._compound(command, has_run, ok)
        elif step.name in _SHELLS and (text := _shell_text(inner, command.stdin)) and self._shells < _MAX_SHELLS:
            self._shells += 1
            self._subshell(parse(text), has_run, ok, any("pipefail" in word for word in inner[:-1]))
            self._shells -= 1
        else:
            step.stdin = command.stdin
            self.steps.append(step)
            self._change_state(step, words)
        for added in self.steps[first:]:
            added.wrappers += wrappers
            added.writes = added.writes or writes

    def _compound(self, command: Command, has_run: bool, ok: bool | None) -> None:
        body = command.body
        if command.opener == "(":
            self._subshell(body, has_run, ok)
        elif command.opener == "{":
            self.script(body, has_run, ok)
        elif command.opener == "for" and body:
            # The first item stands for all.
            if len(head := body[0][0][1][0].words) > 2:
                self._variables[head[0]] = self._expand(head[2])[:_MAX_VALUE]
            self.script(body[1:], has_run, None)
        else:
            self.script(body[:1], has_run and command.opener != "function", None)
            self.script(body[1:], False, None)

    def _subshell(self, script: Script, has_run: bool, ok: bool | None, has_pipefail: bool = False) -> None:
        saved = self._folder, self._has_pipefail, self._has_errexit
        self._has_pipefail |= has_pipefail
        self.script(script, has_run, ok)
        self._folder, self._has_pipefail, self._has_errexit = saved

    def _change_state(self, step: Step, words: list[str]) -> None:
        if step.name in ("", "export", "local", "declare"):
            for word in filter(ASSIGNMENT.match, words):
                name, _, value = word.partition("=")
                self._variables[name] = value[:_MAX_VALUE]
        elif step.name == "set":
            for word in words[1:]:
                if word == "pipefail":
                    self._has_pipefail = "+o" not in words
                elif word.startswith(("-", "+")) and "e" in word:
                    self._has_errexit = word[0] == "-"
        elif step.name in ("cd", "pushd", "popd"):
            target = step.words[-1] if len(step.words) > 1 else self._variables["HOME"]
            folder = self._previous_folder if target == "-" or step.name == "popd" else resolve(target, self._folder)
            self._previous_folder, self._folder = self._folder, folder and folder[:_MAX_VALUE]

    def _expand(self, word: str) -> str:
        if word == "~" or word.startswith("~/"):
            word = self._variables["HOME"] + word[1:]
        return _VARIABLE.sub(self._value, word, count=16).replace(EXPANDS, "$") if EXPANDS in word else word

    def _value(self, variable: re.Match[str]) -> str:
        name = variable[1] or variable[2]
        return (self._folder or ".") if name == "PWD" else self._variables.get(name, variable[0])


def _shell_text(words: list[str], stdin: str) -> str:
    """Return the script that a shell is given as text."""
    for at, word in enumerate(words[1:-1], 2):
        if word.lower() == "-command" or (word.startswith("-") and word[1:2] != "-" and "c" in word):
            return words[at]
    return stdin if all(word.startswith("-") for word in words[1:]) else ""
