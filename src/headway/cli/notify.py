"""`headway notify`"""

import typer
from rich.text import Text

from headway.cli.options import ConfigFile, fail, load_config
from headway.cli.output import ALL_QUIET, NEEDS_ATTENTION, console, plain

notify = typer.Typer(help="Try the channels that alerts go to.", no_args_is_help=True, rich_markup_mode=None)


@notify.command("test")
def try_channels(
    config: ConfigFile = None,
) -> None:
    """Send a test message to every channel. Exits with 1 if one did not take it."""
    import logging
    import time

    from headway.config import default_path
    from headway.notify.channels import Undelivered, send
    from headway.notify.messages import Message, message_id

    channels = load_config(config).channels
    if not channels:
        fail(f'no channel is set. Add one to {config or default_path()}:\n  [[notify]]\n  url = "ntfy://my-topic"')
    logging.basicConfig(format="        %(message)s", level=logging.WARNING)
    message = Message(message_id(time.time()), "test", "A test from Headway", "Its alerts will arrive here.")
    out, failed = console(), False
    for channel in channels:
        try:
            send(channel, message)
        except Undelivered as error:
            failed = True
            out.print(Text("failed  ", "bold red") + plain(f"{channel.id}: {str(error).partition(';')[0]}"))
        else:
            out.print(Text("sent    ", "green") + plain(channel.id))
    raise typer.Exit(NEEDS_ATTENTION if failed else ALL_QUIET)
