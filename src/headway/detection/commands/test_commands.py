"""Recognise the commands that run tests, and what they select."""

# ruff: noqa: SIM905 (a list of words takes a line for each)

from __future__ import annotations

import re

from headway.detection.commands.paths import path_kind, resolve
from headway.detection.commands.steps import Step
from headway.detection.commands.wrappers import ASSIGNMENT, program_name, split_options

# A family, the commands that start it, its options that select tests, and its other options that take a value.
_FAMILIES = (
    (
        "go",
        "go test,gotestsum,gotest,richgo test,ginkgo",
        "-run -skip -tags --tags -focus --focus -fuzz",
        "-count -timeout -p -parallel -coverprofile -coverpkg -covermode -cpu -bench -benchtime -ldflags -gcflags -o "
        "-exec -shuffle -mod -fuzztime -cpuprofile -memprofile --format -f --junitfile --jsonfile",
    ),
    (
        "pytest",
        "pytest,py.test",
        "-k -m --deselect --ignore --ignore-glob",
        "-n -p -c -o -W -r --tb --maxfail --timeout --cov --cov-report --durations --rootdir --junitxml --color --dist",
    ),
    (
        "unittest",
        "unittest,nose2,nosetests,trial,manage.py test,django test,django-admin test,setup.py test,runtests.py",
        "-k -s -p --tag --exclude-tag",
        "-t --settings --parallel --verbosity",
    ),
    (
        "cargo",
        "cargo test,cargo t,cargo nextest run,cargo nextest r,cargo llvm-cov,cargo tarpaulin,cargo insta test",
        "-p --package --test --bin --example --exclude --skip -E --features -F --manifest-path",
        "-j --jobs --target --profile --test-threads --color --target-dir --message-format",
    ),
    (
        "js",
        "jest,vitest,mocha,ava,tap,jasmine,uvu,bun test,deno test,karma start,ng test,react-scripts test,vp test",
        "-t --testNamePattern --test-name-pattern -g --grep --testPathPattern --testPathPatterns --project --filter "
        "-F -c --config --workspace -w --include --shard",
        "--reporter -R --timeout --testTimeout --maxWorkers --pool -r --require --import --loader --test-reporter",
    ),
    (
        "playwright",
        "playwright test",
        "-g --grep --grep-invert --project -c --config",
        "--reporter --workers --timeout",
    ),
    ("cypress", "cypress run", "--spec -s", "--browser -b --config --env --reporter"),
    ("ruby", "rspec,rails test,rails t,cucumber", "-e --example -t --tag -n --name", "-f --format --seed -r -I"),
    ("php", "phpunit,pest,paratest,artisan test,sail test,codecept run,behat", "--filter --testsuite --group", "-c -d"),
    ("dotnet", "dotnet test,dotnet vstest", "--filter --project", "-c --configuration -v --verbosity -l --logger -f"),
    ("ctest", "ctest,meson test", "-R -E -L --suite", "-j -C --test-dir --preset --timeout --parallel"),
    ("swift", "swift test", "--filter --skip --package-path", "-c"),
    ("mix", "mix test", "--only --exclude", "--seed --max-failures"),
    ("dart", "dart test,flutter test", "--name --plain-name -n -t --tags", "-r --reporter -j"),
    ("zig", "zig test", "--test-filter -Dtest-filter", "--summary"),
    ("bazel", "bazel test,bazelisk test,buck2 test,pants test", "--test_filter", "--config"),
    ("bats", "bats,prove,shellspec,busted,behave", "-f --filter --filter-tags", "-j --jobs"),
    (
        "other",
        "cabal test,stack test,dune test,dune runtest,lein test,gleam test,crystal spec,rebar3 eunit,rebar3 ct,"
        "forge test,hardhat test,nimble test,terraform test,helm unittest,hatch test,Invoke-Pester",
        "--match --match-test --match-contract -m -p",
        "",
    ),
)
_RUNNERS = {name: family for family, names, _, _ in _FAMILIES for name in names.split(",")}
_OPTIONS = {family: (selecting.split(), f"{selecting} {other}".split()) for family, _, selecting, other in _FAMILIES}
_TASK_SELECTING = "-run -k -t -g -pl --filter -F --grep --tests --workspace --projects -scheme -Dtest --testNamePattern"
_TASK_OTHER = (
    "-j -f --file -x -destination -project -workspace -configuration -sdk --summary -count --reporter --timeout"
)
_OPTIONS["task"] = (_TASK_SELECTING.split(), f"{_TASK_SELECTING} {_TASK_OTHER}".split())
_NARROWING = (
    "--lf",
    "--last-failed",
    "--lib",
    "--doc",
    "-short",
    "--changed",
    "--onlyChanged",
    "--failed",
    "-only-test",
)
_FOLDER_OPTIONS = ("-C", "--cwd", "--prefix", "--dir", "--directory")
_RUNS_NOTHING = frozenset(
    "--help -h -help --version --collect-only --co --collectonly --fixtures --markers --list -list --listTests "
    "--list-tests --no-run --dry-run --just-print --showConfig --show-only --init -DskipTests -Dmaven.test.skip".split()
)
_WHOLE_SUITE = frozenset({".", "./...", "...", "//...", "run", "discover"})
_PACKAGE_MANAGERS = frozenset({"npm", "pnpm", "yarn", "bun", "deno", "turbo", "nx", "lerna"})
_TASK_RUNNERS = _PACKAGE_MANAGERS | frozenset(
    "make gmake mise just task rake mage invoke poe pdm pixi hatch composer moon ninja mvn mvnw gradle gradlew sbt "
    "mill ant xcodebuild zig tox nox pre-commit prek lefthook melos mix rails".split()
)
_TASK_PREFIXES = frozenset({"run", "r", "run-script", "task", "run-many", "affected", "workspaces", "foreach"})
_NO_TASKS = frozenset("add install i remove uninstall update why info view list ls tasks help create init new".split())
_INTERPRETERS = frozenset("python py node tsx ts-node bun deno ruby php perl lua sh bash zsh pwsh".split())
_TEST_NAME = (
    r"(?i:(?<![a-z\d])(?:(?:run|unit|smoke)?tests?|rspec|e2e|pytest|vitest|jest)(?![a-z]))|[a-z]Tests?\b|\btest[A-Z]|"
    r"^spec$|[._]spec\."
)
_NOT_RUNNING = (
    r"(?<![a-z])(?:lint|fmt|format|build|compile|assemble|clean(?:up)?|setup|install|deps|gen|generate|create|seed|list|"
    r"typecheck|types|up|down|start|stop|serve|server|prepare|configure|reset|report|update|add|fix|patch|db|data|"
    r"helpers?|utils?)(?![a-z])|Classes"
)
_CHECK_NAME = r"(?i)(?<![a-z])(?:checks?|ci|verify|validate|pre-?(?:commit|push)|gate|qa|coverage|repro\w*)(?![a-z])"
# These take several tasks at once. The others pass what follows the first task on to it.
_MANY_TASKS = frozenset("make gmake rake task ninja mvn mvnw gradle gradlew sbt ant xcodebuild zig turbo nx".split())


class TestCommand:
    """A command that runs tests, or may."""

    __test__ = False

    def __init__(self, kind: str, runner: str, scope: str, folder: str | None) -> None:
        self.kind = kind
        """A `runner` itself, a `task` or `script` named for tests, or a `maybe` whose output must show some."""
        self.runner, self.scope, self.folder = runner, scope, folder


def find_test_command(step: Step) -> TestCommand | None:
    words, name = step.words, step.name
    if not words or any(word.partition("=")[0] in _RUNS_NOTHING for word in words):
        return None
    rest = [word for word in words[1:] if not (name == "cargo" and word.startswith("+"))]
    if name == "go" and rest[:1] == ["-C"]:
        rest = rest[2:3] + rest[:2] + rest[3:]
    if name in _INTERPRETERS and "--test" in rest:
        return _selection("runner", "js", "js", rest, step.folder)
    if found := _runner([name, *rest], step.folder):
        return found
    if name in _INTERPRETERS:
        at = 0
        while at < len(rest) and (rest[at].startswith("-") or rest[at] == "run"):
            if rest[at] in ("-c", "-e", "-n", "-", "--check", "--eval", "-p", "-l"):
                return None
            at += 2 if rest[at] in ("-W", "-X", "-I", "-r", "-d", "--import", "--require", "--cwd") else 1
        if rest[at : at + 2] == ["coverage", "run"]:
            at += 2 + next((i for i, word in enumerate(rest[at + 2 :]) if not word.startswith("-")), 0)
        program = rest[at] if at < len(rest) else ""
        if program_name(program) in ("tox", "nox"):
            return _task(program, rest[at + 1 :], step.folder)
        if name not in _TASK_RUNNERS or re.search(r"\.[cm]?[jt]sx?$", program):
            return _runner([program_name(program), *rest[at + 1 :]], step.folder) or _script(rest[at:], step.folder)
    if name in _TASK_RUNNERS:
        return _task(name, rest, step.folder)
    if name == "cargo" and rest[:1] in (["make"], ["xtask"]):
        return _task(name, rest[1:], step.folder)
    return _script(words, step.folder) if "/" in words[0] else None


def _runner(words: list[str], folder: str | None) -> TestCommand | None:
    for length in (3, 2, 1):
        if family := _RUNNERS.get(" ".join(words[:length])):
            rest = words[length:]
            if rest[:1] in (["list"], ["init"], ["bench"], ["report"]) or (family == "go" and _runs_no_go_test(rest)):
                return None
            return _selection("runner", family, words[0] if family in ("other", "bats") else family, rest, folder)
    return None


def _runs_no_go_test(words: list[str]) -> bool:
    options = dict(split_options(words, _OPTIONS["go"][1])[0])
    is_benchmark = "-bench" in options and options.get("-run", "").lower().strip("^$") in ("xxx", "none", "-")
    return "-c" in options or "-exec" in options or options.get("-run") in ("^$", "$^") or is_benchmark


def _task(name: str, words: list[str], folder: str | None) -> TestCommand | None:
    if name in ("tox", "nox"):
        sessions = " ".join(word for word in words if not word.startswith("-"))
        is_tests = not sessions or re.search(r"\bpy\d*\b|test|unit", sessions)
        return TestCommand("task" if is_tests else "maybe", name, sessions, folder)
    if name == "npm":
        words = ["--workspace" if word == "-w" else word for word in words]
    if name == "yarn" and words[:1] == ["workspace"]:
        words = ["--workspace", *words[1:]]
    options, operands = split_options(words, [*_OPTIONS["task"][1], *_FOLDER_OPTIONS])
    tasks = [word for word in operands if word not in _TASK_PREFIXES and not ASSIGNMENT.match(word)]
    if name in ("nx", "turbo"):
        tasks = [value for option, value in options if option in ("-t", "--target", "--targets")] + tasks
    if (name == "make" and "-n" in words) or (tasks and tasks[0] in _NO_TASKS and name not in _MANY_TASKS):
        return None
    is_js = name in _PACKAGE_MANAGERS
    if is_js and tasks and tasks[0] in words:
        at = words.index(tasks[0])
        before = _selection("task", "task", "", [word for word in words[:at] if word not in _TASK_PREFIXES], folder)
        if found := _runner(words[at:], before.folder):
            found.scope = f"{found.scope} {before.scope}".strip()
            return found
    candidates = tasks if name in _MANY_TASKS else tasks[:1]
    task = next((word for word in candidates if _names_tests(word) or (is_js and word == "t")), "")
    kind, task = ("task", task) if task else ("maybe", tasks[0] if tasks else name)
    dropped = {task, *_TASK_PREFIXES, *(() if name == "nx" else candidates)}
    runner = "js" if is_js and task in ("test", "t") else task
    return _selection(kind, "task", runner, [word for word in words if word not in dropped], folder)


def _script(words: list[str], folder: str | None) -> TestCommand | None:
    if not words or words[0] in ("/bin/test", "/usr/bin/test"):
        return None
    name, verb = program_name(words[0]), "".join(words[1:2])
    is_chore = "/" not in verb and re.search(_NOT_RUNNING, verb)
    if _names_tests(name) and not is_chore:
        # A script in a temporary folder is an experiment, unless a runner reports.
        kind = "maybe" if path_kind(resolve(words[0], folder), folder) == "scratch" else "script"
        return _selection(kind, "task", name, words[1:], folder)
    if re.search(_CHECK_NAME, name) or re.search(_TEST_NAME, f"{words[0][-60:]} {verb}"):
        return _selection("maybe", "task", name, words[1:], folder)
    return None


def _names_tests(name: str) -> bool:
    return " " not in name and bool(re.search(_TEST_NAME, name)) and not re.search(_NOT_RUNNING, name)


def _selection(kind: str, family: str, runner: str, words: list[str], folder: str | None) -> TestCommand:
    selecting, valued = _OPTIONS[family]
    options, operands = split_options(words, [*valued, *(() if family == "ctest" else _FOLDER_OPTIONS)])
    selected = {word.removeprefix("./").rstrip("/") for word in operands if not word.isdigit()} - _WHOLE_SUITE - {""}
    for option, value in options:
        if option in _FOLDER_OPTIONS and family != "ctest":
            folder = resolve(value, folder)
        elif option in selecting or option.startswith(_NARROWING):
            selected.add(f"{option}={value}")
    if family == "go" and not selected and not any(word.endswith("...") for word in operands):
        selected = {"."}  # Go's default is one package.
    return TestCommand(kind, runner, " ".join(sorted(selected)), folder)
