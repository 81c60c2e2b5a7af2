"""Parse shell text into lists, pipelines and commands. Malformed text is read as far as it goes."""

from __future__ import annotations

import re

EXPANDS = "\0"
"""Stands in a word for a `$` that the shell expands, unlike a quoted one."""
TEMPORARY_FOLDER = "/tmp/mktemp"
"""Stands for what `mktemp` prints."""

_MAX_DEPTH = 24
_CLOSERS = {"{": "}", "if": "fi", "case": "esac", "for": "done", "while": "done", "until": "done"}
_IGNORED = frozenset({"then", "else", "elif", "do", "function"})
_TOKEN = re.compile(
    r"(?:[ \t\r]|\\\r?\n)*+(?:#.*)?"
    r"(?:(?P<redirect>&>>?|\d?(?:>>|>\||>&|<&|<<<|<<-?|[<>](?!\()))|(?P<operator>&&|\|\||\|&|\(\)|[;&|()\n]))?"
)
_BARE = re.compile(r"""([^\s;&|()<>'"\\$`]+)|'([^']*)'?|\\(.?)|(\$\(|[<>]\(|`)|(\$(?:\{[^{}\s]*\})?)|(")""", re.S)
_QUOTED = re.compile(r"""([^"\\$`]+)|(\\(?!["\\$`\n]))|\\(.)|(\$\(|`)|(\$)|(")""", re.S)


class Command:
    """A simple command, or a compound one with a `body`."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.writes: list[str] = []
        """The files that its standard output is redirected to."""
        self.stdin = ""
        """Its here-document."""
        self.substitutions: list[Script] = []
        self.opener = ""
        self.body: Script = []
        self.is_negated = self.is_background = False


Pipeline = list[Command]
Chain = list[tuple[str, Pipeline]]
"""Pipelines, each with the `&&` or `||` before it."""
Script = list[Chain]


def parse(text: str) -> Script:
    return _Parser(text.replace(EXPANDS, "")).script("", 0)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._heredocs: list[tuple[Command, str]] = []

    def script(self, closer: str, depth: int) -> Script:
        """Read up to `closer`."""
        script: Script = []
        command: Command | None = None
        joiner = ""
        if depth > _MAX_DEPTH:
            self._at = len(self._text)
        while (token := _TOKEN.match(self._text, self._at)) and self._at < len(self._text):
            self._at = token.end()
            operator = token["operator"]
            if operator == closer:
                break
            if operator == "()" and command:
                command.words, command.opener = [], "function"
                continue
            if operator and operator != "(":
                if operator == "\n":
                    self._read_heredocs()
                if command:
                    command.is_background = operator == "&"
                    command, joiner = None, operator if operator in ("&&", "||", "|", "|&") else ""
                continue
            is_new, command = command is None, command or Command()
            word = None if operator else self._word(command, depth)
            is_first = not (command.words or command.body or token["redirect"])
            if is_first and word == closer != "":
                break
            if is_new and (word in _IGNORED or not (word or operator or token["redirect"])):
                command = None
                continue
            if is_new:
                _append(script, joiner, command)
            if operator or (is_first and word in _CLOSERS):
                command.opener = command.opener or word or "("
                command.body = self.script(_CLOSERS.get(word or "", ")"), depth + 1)
            elif token["redirect"]:
                self._redirect(command, token["redirect"], word or self._word_after_space(command, depth))
            elif is_first and word == "!":
                command.is_negated = True
            elif word is not None:
                command.words.append(word)
        return script

    def _word_after_space(self, command: Command, depth: int) -> str:
        while self._text.startswith((" ", "\t"), self._at):
            self._at += 1
        return self._word(command, depth) or ""

    def _redirect(self, command: Command, operator: str, target: str) -> None:
        if operator == "<<<":
            command.stdin = target
        elif "<<" in operator:
            self._heredocs.append((command, target))
        elif operator.lstrip("1&") in (">", ">>", ">|"):
            command.writes.append(target)

    def _read_heredocs(self) -> None:
        text = self._text
        for command, delimiter in self._heredocs:
            start = end = self._at
            while self._at < len(text):
                line_end = text.find("\n", self._at) + 1 or len(text)
                line, self._at = text[self._at : line_end].strip(), line_end
                if line == delimiter:
                    break
                end = line_end
            command.stdin = text[start:end]
        self._heredocs.clear()

    def _word(self, command: Command, depth: int) -> str | None:
        parts: list[str] = []
        pattern = _BARE
        while part := pattern.match(self._text, self._at):
            self._at = part.end()
            plain, literal, escaped, opener, dollar, quote = part.groups()
            if quote:
                pattern = _QUOTED if pattern is _BARE else _BARE
            if opener == "`":
                start, self._at = self._at, self._text.find("`", self._at) + 1 or len(self._text)
                parts.append(_substituted(self._text[start : start + 12]))
            elif opener:
                start, script = self._at, self.script(")", depth + 1)
                command.substitutions.append(script)
                inner = script[0][0][1][0] if script else Command()
                parts.append(inner.stdin if inner.words == ["cat"] else _substituted(self._text[start : start + 12]))
            elif dollar:
                parts.append(EXPANDS + dollar[1:])
            else:
                parts.append(plain or literal or (escaped or "").strip("\n"))
        if not parts and self._text[self._at : self._at + 1] not in "\n;&|()<> \t":
            self._at += 1  # White space that the shell does not know.
        return "".join(parts) if parts else None


def _append(script: Script, joiner: str, command: Command) -> None:
    if not joiner:
        script.append([("", [command])])
    elif joiner in ("&&", "||"):
        script[-1].append((joiner, [command]))
    else:
        script[-1][-1][1].append(command)


def _substituted(text: str) -> str:
    """Stand in for the output of a command substitution that begins with `text`."""
    if text.startswith("mktemp"):
        return TEMPORARY_FOLDER
    return EXPANDS + "{PWD}" if text.startswith("pwd") else "$()"
