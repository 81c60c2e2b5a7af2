"""Recognise the commands that plainly change files. Formatters, builds and saved output are not among them."""

from __future__ import annotations

import posixpath
import re

from headway.detection.commands.action import Action
from headway.detection.commands.git import split_git
from headway.detection.commands.paths import patch_paths, path_kind, resolve
from headway.detection.commands.steps import Step
from headway.detection.commands.wrappers import split_options

_AUTHORS = frozenset({"cat", "echo", "printf", "sed", "awk", "head", "tail"})
_SOURCE = (
    r"\.(?:py|pyi|go|rs|[cm]?[jt]sx?|vue|svelte|rb|php|java|kts?|scala|swift|cs|c|cc|cpp|h|hpp|exs?|dart|zig|lua|sh|"
    r"s?css|toml|proto|tf)$"
)
_NOT_SOURCE = r"(?i)\.(?:patch|diff|exe|test|o|so|a|class|jar|zip|tar|gz|tgz|db|sqlite3?|lock|egg-info|cov|bin)$"
_DEPENDENCIES = {
    "package.json": "npm install,npm i,npm uninstall,pnpm add,pnpm remove,yarn add,yarn remove,bun add,bun remove",
    "go.mod": "go get",
    "Cargo.toml": "cargo add,cargo remove",
    "pyproject.toml": "uv add,uv remove,poetry add,poetry remove",
    "Gemfile": "bundle add",
    "composer.json": "composer require,composer remove",
}
_MANIFESTS = {command: name for name, commands in _DEPENDENCIES.items() for command in commands.split(",")}
_TEXT = r"""(?:['"]([^'"\n]{1,300})['"]|([\w.]{1,60}))"""
# How inline Python, JavaScript and Ruby write a file. The path is a literal or a name.
_WRITES = (
    rf"""\bopen\( ?{_TEXT}, ?(?:mode ?= ?)?['"](?:[wax]|r\+)|Path\({_TEXT}\)\.write_(?:text|bytes)|"""
    rf"\b(?:writeFile|writeFileSync|appendFileSync|Bun\.write|File\.write)\({_TEXT}|\b()(\w{{1,60}})\.write_(?:text|bytes)\("
)
_REFUSED = (
    r"(?m)^(?:{name}: |error: |Traceback \(most|apply_patch\b.{{0,20}}failed|Failed to |Invalid (?:patch|Context))"
)


def read_edit(step: Step, output: str, cwd: str | None) -> Action | None:
    """Return the edit that a step made, if any."""
    folder = split_git(step)[2] if step.name == "git" else step.folder
    named = _changed_by(step)
    written = [path for path in step.writes if path[:5] != "/dev/" and _is_authored(step, path)]
    if (named is None and not written) or "remote" in step.wrappers:
        return None
    paths = [resolve(path, folder) for path in named or ()] + written
    known = [path for path in dict.fromkeys(paths) if not path.startswith("$") and "{}" not in path]
    if not known and (named is None or (folder and path_kind(folder, cwd) == "scratch")):
        return None
    if known and all(path.startswith("/dev/") for path in known):
        return None
    is_refused = not step.ok and re.search(_REFUSED.format(name=re.escape(step.name[:40])), output)
    if step.ok is False and named is not None and (is_refused or step.name not in ("python", "node", "ruby")):
        return None
    is_sure = step.ok or (step.has_run and not (is_refused and named is not None))
    return Action("edit", "passed" if is_sure else "unclear", folder, tuple(known))


def _is_authored(step: Step, path: str) -> bool:
    """Tell text that is written into a file from a program's output that is saved there."""
    while step.source and step.name in ("tee", "cat", "head", "tail", "sed", "awk") and not step.stdin:
        step = step.source
    return bool(re.search(_SOURCE, path)) or (step.name in _AUTHORS and not re.search(_NOT_SOURCE, path))


def _changed_by(step: Step) -> list[str] | None:
    """Return the files that a command changes, an empty list if they are unknown, or None if it is no edit."""
    name, words = step.name, step.words[1:]
    if name == "find" and "-exec" in words:
        inner = Step([word for word in words[words.index("-exec") + 1 :] if word not in (";", "+")], None, True, None)
        return [] if inner.name in ("sed", "gsed", "perl") and _changed_by(inner) is not None else None
    if name in ("sed", "gsed", "perl"):
        options, operands = split_options(words, ("-e", "-f", "--expression"))
        if not any(re.match(r"-[0-9a-zE]{0,6}i|--in-place", option) for option, _ in options):
            return None
        operands = [word for word in operands if word not in ("", ".bak")]
        return operands if any(option in ("-e", "-f", "--expression") for option, _ in options) else operands[1:]
    if name in ("apply_patch", "applypatch", "patch"):
        return _patched(step, words)
    if name in ("python", "node", "bun", "ruby"):
        return _written_by_script(step.stdin or (words[-1] if {"-c", "-e"} & set(words) else ""))
    if name == "git":
        return _changed_by_git(step)
    operands = split_options(words)[1]
    if name == "tee":
        return [path for path in operands if _is_authored(step, path)] or None
    if name in ("rm", "touch"):
        # A name without an extension is most often a built program or a folder of output.
        return _plain([path for path in operands if posixpath.splitext(path)[1]])
    if name in ("cp", "mv"):
        return _plain(_moved(operands, name == "mv"))
    if (manifest := _MANIFESTS.get(" ".join([name, *operands[:1]]))) and len(operands) > 1:
        return [manifest] if {"-g", "--global", "--no-save", "--dry-run"}.isdisjoint(words) else None
    return None


def _plain(paths: list[str]) -> list[str] | None:
    return [path for path in paths if not path.startswith("$") and not re.search(_NOT_SOURCE, path)] or None


def _moved(operands: list[str], removes_sources: bool) -> list[str]:
    if len(operands) < 2:
        return []
    *sources, target = operands
    is_folder = len(sources) > 1 or target.endswith(("/", ".")) or ("." in sources[0][-6:] and "." not in target[-6:])
    targets = [posixpath.join(target, posixpath.basename(path)) for path in sources] if is_folder else [target]
    leaves_work = removes_sources and path_kind(targets[0], None) == "scratch"
    return sources if leaves_work else targets


def _changed_by_git(step: Step) -> list[str] | None:
    verb, words, _ = split_git(step)
    operands = split_options(words, ("-s", "--source"))[1]
    if verb == "apply":
        return _patched(step, words)
    if verb == "mv":
        return _moved(operands, True) or None
    if (verb == "rm" and "--cached" not in words) or (verb == "restore" and "--staged" not in words):
        return operands or None
    if verb == "checkout" and "--" in words:
        return words[words.index("--") + 1 :] or None
    if verb == "checkout" and "-b" not in words:
        return [path for path in operands if re.search(_SOURCE, path)] or None
    return None


def _patched(step: Step, words: list[str]) -> list[str] | None:
    if {"--check", "--dry-run", "--stat", "--numstat", "--cached", "--help", "--version"}.isdisjoint(words):
        return patch_paths(step.stdin or (step.source and step.source.stdin) or "\n".join(words))
    return None


def _written_by_script(code: str) -> list[str] | None:
    """Find the files that an inline script writes."""
    paths: list[str] = []
    writes = re.findall(_WRITES, code)[:40] if "write" in code or "open(" in code else []
    for groups in writes:
        name = "".join(groups[1::2])
        value = name and re.search(rf"""\b{re.escape(name)} ?= ?(?:[\w.]{{0,20}}Path\()?['"]([^'"\n]+)['"]""", code)
        if path := "".join(groups[::2]) or (value and value[1]):
            paths.append(path)
    if paths:
        return _plain(paths)
    # With a computed path, only a script that rewrites text is plainly an edit.
    return [] if writes and re.search(r"\.replace\(|\bre\.subn?\(", code) and "/tmp" not in code else None
