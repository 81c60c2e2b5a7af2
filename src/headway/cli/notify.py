"""`headway notify test`: send a test message to each alert channel."""

import logging
import time

import typer

from headway.cli.options import ConfigFile, load_config
from headway.cli.output import console, fail, finish
from headway.config import default_path

notify = typer.Typer(help="Test the alert channels.", no_args_is_help=True)


@notify.command("test")
def send_test(config: ConfigFile = None) -> None:
    """Send a test message to every channel. Exits with 1 if one fails."""
    from headway.notify.channels import Undelivered, send
    from headway.notify.messages import Message, message_id

    if not (channels := load_config(config).channels):
        fail(f'no channel is set. Add one to {config or default_path()}:\n  [[notify]]\n  url = "ntfy://my-topic"')
    logging.basicConfig(format="        %(message)s", level=logging.WARNING)
    message = Message(message_id(time.time()), "test", "A test from Headway", "Its alerts will arrive here.")
    out, failed = console(), False
    for channel in channels:
        try:
            send(channel, message)
        except Undelivered as error:
            failed = True
            out.row(("failed  ", "bold red"), f"{channel.id}: {str(error).partition(';')[0]}")
        else:
            out.row(("sent    ", "green"), channel.id)
    finish(needs_attention=failed)
