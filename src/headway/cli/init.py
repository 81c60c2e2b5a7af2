"""`headway init`"""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

from headway.cli.options import fail
from headway.engine.explain import printable


def init(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="Where to write it.  [default: HEADWAY_CONFIG, or your config folder]"),
    ] = None,
) -> None:
    """Write a commented headway.toml, in which to say what progress and success mean for your tasks."""
    from importlib.resources import files

    from headway.client.home import write_private
    from headway.config.loading import FILE_NAME, default_path

    target = Path(os.path.expanduser(path or default_path())).absolute()
    target = target / FILE_NAME if os.path.isdir(target) else target
    if os.path.lexists(target):
        fail(f"{target} is there already, and was left as it is")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_private(str(target), files("headway.config").joinpath("template.toml").read_bytes())
    except OSError as error:
        fail(f"cannot write {target}: {error.strerror}")
    print(printable(f"Wrote {target}"))
    if target == default_path().absolute():
        print("Edit it, and then run `headway config check`.")
    else:
        print(printable(f"Headway reads it only if told to: --config {shlex.quote(str(target))}, or HEADWAY_CONFIG."))
