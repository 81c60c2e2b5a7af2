"""The SDK's own distribution. `.ci/package` builds and installs it; this holds its list of files to the source."""

import ast
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "src/headway"
WHOLE, LIGHT = (tomllib.loads((folder / "pyproject.toml").read_text()) for folder in (ROOT, ROOT / "sdk"))
LISTED = LIGHT["tool"]["hatch"]["build"]["hooks"]["custom"]
FILES = {path for pattern in LISTED["files"] for path in PACKAGE.glob(pattern)}
FILES -= {PACKAGE / name for name in LISTED["except"]}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_both_distributions_have_one_version_and_the_same_requirements():
    for key in ("version", "requires-python", "license"):
        assert LIGHT["project"][key] == WHOLE["project"][key]
    assert set(LIGHT["project"]["dependencies"]) <= set(WHOLE["project"]["dependencies"])


def test_its_files_import_only_each_other_and_its_dependencies():
    names = {name for path in FILES - {PACKAGE / "__init__.py"} if path.suffix == ".py" for name in imports_of(path)}
    places = [PACKAGE.parent / name.replace(".", "/") for name in names]
    own = {file for place in places for file in (place.with_suffix(".py"), place / "__init__.py") if file.exists()}
    assert own <= FILES
    others = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
    assert others == {"headway", "msgspec", "xxhash", "opentelemetry", "langgraph"}


def test_what_it_lacks_is_named_only_when_called(tmp_path):
    for path in FILES:
        copy = tmp_path / path.relative_to(PACKAGE.parent)
        copy.parent.mkdir(exist_ok=True, parents=True)
        shutil.copy(path, copy)
    for name in ("msgspec", "xxhash"):
        (tmp_path / name).symlink_to(Path(sysconfig.get_path("platlib")) / name)
    program = """
from headway import *
for lacking in (check, instrument):
    try:
        lacking()
    except ImportError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-S", "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, done.stdout.splitlines()) == (
        "",
        [
            "headway.check() is not part of headway-sdk: install the whole of Headway in its place",
            "headway.instrument() needs OpenTelemetry: pip install opentelemetry-sdk",
        ],
    )
