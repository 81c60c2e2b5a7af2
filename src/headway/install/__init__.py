"""What Headway adds to a user's machine, and how to remove each part again."""


class InstallError(Exception):
    """A problem that the user can fix. The message names its cause."""
