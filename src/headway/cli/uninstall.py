"""`headway uninstall`"""

from typing import Annotated

import typer

from headway.cli.connect import Yes, confirm, explaining_errors, show
from headway.cli.remote import Data, data_path


def uninstall(
    delete_data: Annotated[bool, typer.Option("--delete-data", help="Delete the stored runs and the key too.")] = False,
    data: Data = None,
    yes: Yes = False,
) -> None:
    """Remove Headway's hooks and its service, and its data only if asked."""
    from headway.install import data as stores
    from headway.install import service
    from headway.runtimes.claude_code import install

    with explaining_errors():
        hooks = install.disconnecting()
        named = {*(install.data_folders() if hooks.is_needed else ()), service.data_folder()}
        folders = [data_path(data)] if data else sorted(folder for folder in named if folder) or [data_path(None)]
        folders = [folder for folder in folders if stores.stored(folder)]
        doomed = folders if delete_data else []
        show(hooks)
        if service.is_installed():
            print(f"The service in {service.manager().path} will be stopped and removed.")
        for folder in doomed:
            names = ", ".join(str(path.relative_to(folder)) for path in stores.stored(folder))
            print(f"From {folder}, these will be deleted: {names}.")
        if hooks.is_needed or service.is_installed() or doomed:
            confirm("Go ahead?", yes)
            # After a refusal, the hooks and the service must still be there to say which folder was meant.
            for folder in set(doomed) - {service.data_folder()}:
                stores.refuse_while_serving(folder)
            service.remove()
            for folder in doomed:
                stores.refuse_while_serving(folder)
            install.disconnect(hooks)
            for folder in doomed:
                stores.delete(folder)
    print("No hook and no service of Headway's is left. Remove the program as you installed it.")
    for folder in folders:
        print(f"The data in {folder} is " + ("deleted." if delete_data else "kept; --delete-data deletes it."))
