"""Recognise the commands that run tests, and what they select."""

# ruff: noqa: SIM905 (a list of words takes a line for each)

from __future__ import annotations

import re

from headway.detection.commands.paths import resolve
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
_OPTIONS["task"] = (
    selecting := "-run -k -t -g -p -pl --filter -F --grep --tests --workspace -w --projects -scheme -Dtest".split(),
    [*selecting, *"-j -f --file -destination -project -workspace -configuration -sdk -x --summary -count".split()],
)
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
_TEST_NAME = r"(?i:(?<![a-z])(?:(?:run|unit|smoke)?tests?|r?specs?|e2e|pytest|vitest|jest)(?![a-z]))|[a-z]Tests?\b"
_NOT_RUNNING = (
    r"(?i)(?<![a-z])(?:lint|fmt|format|build|compile|assemble|clean|setup|install|deps|gen|generate|create|seed|list|"
    r"typecheck|types|up|down|start|stop|serve|server|prepare|reset|report|db|data|helpers?|utils?)(?![a-z])|Classes"
)
_CHECK_NAME = r"(?i)(?<![a-z])(?:check|checks|ci|verify|validate|pre-?(?:commit|push)|gate|qa|coverage)(?![a-z])"


class TestCommand:
    """A command that runs tests, or may."""

    __test__ = False

    def __init__(self, kind: str, runner: str, scope: str, folder: str | None) -> None:
        self.kind = kind
        """A `runner` itself, a `task` or `script` named for tests, or a `maybe` whose output must show some."""
        self.runner, self.scope, self.folder = runner, scope, folder


def find_test_command(step: Step) -> TestCommand | None:
    words, name = step.words[:200], step.name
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
            at += 2 if rest[at] in ("-W", "-X", "-I", "-r", "-d", "--import", "--require") else 1
        if rest[at : at + 2] == ["coverage", "run"]:
            at += 2 + next((i for i, word in enumerate(rest[at + 2 :]) if not word.startswith("-")), 0)
        program = rest[at] if at < len(rest) else ""
        if program_name(program) in ("tox", "nox"):
            return _task(program, rest[at + 1 :], step.folder)
        if name not in _TASK_RUNNERS or re.search(r"\.[cm]?[jt]sx?$", program):
            return _runner([program_name(program), *rest[at + 1 :]], step.folder) or _script(rest[at:], step.folder)
    if name in _TASK_RUNNERS:
        return _task(name, rest, step.folder)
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
    is_js = name in _PACKAGE_MANAGERS
    family = "js" if is_js else "task"
    options, operands = split_options(words, [*_OPTIONS[family][1], *_FOLDER_OPTIONS])
    if name in ("tox", "nox"):
        sessions = ",".join([value for _, value in options if value] + operands)
        return TestCommand("task" if not words else "maybe", name, sessions, folder)
    if name == "yarn" and operands[:1] == ["workspace"]:
        return _task(name, ["--workspace", *words[words.index("workspace") + 1 :]], folder)
    tasks = [word for word in operands if word not in _TASK_PREFIXES and not ASSIGNMENT.match(word)]
    if name in ("nx", "turbo"):
        tasks = [value for option, value in options if option in ("-t", "--target", "--targets")] + tasks
    if (name == "make" and "-n" in words) or (tasks and tasks[0] in _NO_TASKS and not name.startswith("mvn")):
        return None
    if is_js and tasks and tasks[0] in words and (found := _runner(words[words.index(tasks[0]) :], folder)):
        packages = [value for option, value in options if option in ("--filter", "-F", "--workspace")]
        found.scope = " ".join(filter(None, [found.scope, *packages]))
        return found
    candidates = tasks[:1] if is_js or name in ("mise", "just", "mix", "rails") else tasks
    task = next((word for word in candidates if _names_tests(word) or (is_js and word == "t")), None)
    if task is None:
        if name in ("mix", "rails") and not re.search(_CHECK_NAME, " ".join(candidates)):
            return None
        task = tasks[0] if tasks else name
        kind = "maybe"
    else:
        kind = "task"
    runner = "js" if is_js and task in ("test", "t") else task
    rest = [word for word in words if word != task and word not in _TASK_PREFIXES and word != "clean"]
    return _selection(kind, family, runner, rest, folder)


def _script(words: list[str], folder: str | None) -> TestCommand | None:
    name = program_name(words[0]) if words else ""
    if name in ("test", "[") and words[0].startswith(("/bin", "/usr", "test")):
        return None
    if _names_tests(name):
        return _selection("script", "task", name, words[1:], folder)
    if words and (re.search(_CHECK_NAME, name) or re.search(_TEST_NAME, " ".join([words[0][-60:], *words[1:2]]))):
        return _selection("maybe", "task", name, words[1:], folder)
    return None


def _names_tests(name: str) -> bool:
    return bool(re.search(_TEST_NAME, name)) and not re.search(_NOT_RUNNING, name)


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
