"""Build the SDK's distribution from the files of the whole package that `pyproject.toml` lists."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        # A source distribution carries its own copy of the files.
        project = here if (here / "PKG-INFO").exists() else here.parent
        package = project / "src/headway"
        if not package.is_dir():
            raise FileNotFoundError(f"{package} is missing: build the SDK inside a clone of Headway's repository")
        if version == "editable":
            raise ValueError("the SDK alone cannot be installed as editable: run `pip install -e .` in the clone")
        files = {path for pattern in self.config["files"] for path in package.glob(pattern)}
        files -= {package / name for name in self.config["except"]}
        is_wheel = self.target_name == "wheel"
        base = package.parent if is_wheel else project
        build_data["force_include"] |= {str(path): path.relative_to(base).as_posix() for path in sorted(files)}
        licence = {str(project / "LICENSE"): "LICENSE"}
        build_data["extra_metadata" if is_wheel else "force_include"].update(licence)
