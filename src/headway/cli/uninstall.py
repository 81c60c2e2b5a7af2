"""`headway uninstall`"""

from typing import Annotated

import typer

from headway.cli.connect import Yes, confirm, exit_on_install_error, runtimes_with_hooks, show
from headway.cli.remote import Data, data_path


def uninstall(
    delete_data: Annotated[bool, typer.Option("--delete-data", help="Also delete stored runs and the key.")] = False,
    data: Data = None,
    yes: Yes = False,
) -> None:
    """Remove Headway's hooks and service. Its data is kept unless you pass --delete-data."""
    from headway.install import service
    from headway.install.data import delete, require_no_server, stored_files

    with exit_on_install_error():
        changes, in_use = [], {service.data_folder()}
        for installer in (runtime.hook_installer() for runtime in runtimes_with_hooks().values()):
            if (change := installer.plan_disconnect()).is_needed:
                changes.append(change)
                in_use |= installer.data_folders()
        folders = [data_path(data)] if data else sorted(filter(None, in_use)) or [data_path(None)]
        folders = [folder for folder in folders if stored_files(folder)]
        to_delete = folders if delete_data else []
        for change in changes:
            show(change)
        if manager := service.installed():
            print(f"The service in {manager.path} will be stopped and removed.")
        for folder in to_delete:
            names = ", ".join(str(path.relative_to(folder)) for path in stored_files(folder))
            print(f"These will be deleted from {folder}: {names}.")
        if changes or manager or to_delete:
            confirm("Continue?", yes)
            # Check first: if this fails, the hooks and the service must still name the folder for the next try.
            for folder in set(to_delete) - {service.data_folder()}:
                require_no_server(folder)
            service.remove()
            for folder in to_delete:
                require_no_server(folder)
            for change in changes:
                change.apply()
            for folder in to_delete:
                delete(folder)
    print("Headway has no hooks or service left. To remove the program, use the tool that installed it.")
    for folder in folders:
        print(f"The data in {folder} is " + ("deleted." if delete_data else "kept. To delete it, pass --delete-data."))
