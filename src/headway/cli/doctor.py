"""`headway doctor`"""

from contextlib import closing, suppress
from itertools import groupby

import typer
from rich.text import Text

from headway.cli.options import AsJson
from headway.cli.output import EXIT_OK, NEEDS_ATTENTION, console, plain, print_json
from headway.cli.remote import Data, NoServer, NotAllowed, Remote, Server, data_path
from headway.server.diagnostics import SourcesStatus

_STYLES = {"ok": "green", "absent": "dim", "blind": "yellow", "broken": "bold red"}


def doctor(as_json: AsJson = False, server: Server = None, data: Data = None) -> None:
    """Check the set-up: what Headway sees on this host, and how to fix what it does not.

    Each line is ok, absent (not used here), blind (Headway could see more) or broken. Exits with 1 if any is broken.
    """
    from headway.doctor import examine

    url, status, denial = None, None, None
    with suppress(NoServer), closing(Remote(server, data)) as remote:
        url = remote.url
        try:
            status = remote.ask("GET", "sources", SourcesStatus)
        except NotAllowed as error:
            denial = str(error)
    findings = examine(data_path(data), url, status, denial)
    if as_json:
        print_json({"findings": findings})
    else:
        out = console()
        for subject, group in groupby(findings, key=lambda finding: finding.subject):
            out.print(plain(subject, "bold"))
            for finding in group:
                label = Text(f"{finding.status:<8}", _STYLES[finding.status])
                out.print(Text("  ") + label + plain(finding.detail), soft_wrap=True)
                if finding.mend:
                    out.print(Text(" " * 10) + plain(f"→ {finding.mend}", "bold"), soft_wrap=True)
    raise typer.Exit(NEEDS_ATTENTION if any(finding.status == "broken" for finding in findings) else EXIT_OK)
