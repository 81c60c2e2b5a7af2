"""The `headway` command and its subcommands."""

import os
import sys
from typing import Annotated

import typer

from headway.cli import (
    calibrate,
    check,
    collect,
    config,
    db,
    demo,
    dismiss,
    emit,
    explain,
    init,
    install,
    notify,
    recover,
    report,
    run,
    serve,
    status,
    timeline,
    token,
    verify,
)

app = typer.Typer(
    help="Tell whether each run of your AI agents is working, waiting, stuck, falsely done or verified, and why.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(check.check)
app.command()(report.report)
app.command()(explain.explain)
app.command()(timeline.timeline)
app.command()(calibrate.calibrate)
app.command()(serve.serve)
app.command()(demo.demo)
app.command()(status.status)
app.command()(dismiss.dismiss)
app.command()(install.doctor)
app.command()(init.init)
app.add_typer(config.config, name="config")
app.command(context_settings=run.CONTEXT_SETTINGS)(run.run)
app.command()(emit.emit)
app.command()(verify.verify)
app.add_typer(recover.recover, name="recover")
app.add_typer(notify.notify, name="notify")
app.command()(collect.collect)
app.add_typer(token.token, name="token")
app.command()(token.login)
app.add_typer(db.db, name="db")
app.command()(install.connect)
app.command()(install.disconnect)
app.add_typer(install.service, name="service")
app.command()(install.uninstall)


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print("headway", version("headway"))
        raise typer.Exit


_Version = Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)]


@app.callback()
def _options(version: _Version = False) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # An agent's name may have characters that the terminal's encoding lacks.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="headway")
    except BrokenPipeError:  # As with `| head`. Python would report it again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
