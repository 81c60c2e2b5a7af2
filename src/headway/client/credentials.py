"""Choose the token to send to a server, and store this host's own tokens."""

import os

from headway.client import home

PREFIX = "hw_"
TOKEN_VARIABLE = "HEADWAY_TOKEN"
VERIFIER_VARIABLE = "HEADWAY_VERIFIER_TOKEN"
"""The token for the checks of `headway run`, which hides it from the command that it wraps."""


def private_folder(folder: str) -> str:
    """Return the part of a data folder that agents never need to read."""
    return os.path.join(folder, "private")


def token_path(folder: str, role: str) -> str:
    return os.path.join(folder if role == "writer" else private_folder(folder), f"{role}.token")


def refusal_path(folder: str) -> str:
    """Return the file in which a sender records, for `headway doctor`, that a server refused its token."""
    return os.path.join(folder, "refusal")


def token_for(role: str, folder: str, url: str) -> str | None:
    """Return the token from the environment, or else this host's token for the role."""
    return env_token() or local_token(role, folder, url)


def env_token(variable: str = TOKEN_VARIABLE) -> str | None:
    """Return the token in an environment variable."""
    # Characters that a header cannot carry become "?", so that the server reports a wrong token.
    text = os.environ.get(variable, "").strip().strip("'\"")
    return "".join(char if "!" <= char <= "~" else "?" for char in text) or None


def local_token(role: str, folder: str, url: str) -> str | None:
    """Return this host's token for a role, but only if `url` is this folder's own server."""
    if url.replace("//localhost:", "//127.0.0.1:") != home.read_text(os.path.join(folder, "url")):
        return None
    return home.read_text(token_path(folder, role))


def store_token(folder: str, role: str, secret: str) -> None:
    """Replace this host's token for a role."""
    path = token_path(folder, role)
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    if os.path.lexists(path):
        os.unlink(path)
    home.write_private(path, secret.encode() + b"\n")


def id_of(secret: str) -> str:
    """Return a token's public id, as `headway token list` shows it, or "" if the token is malformed."""
    id = secret[len(PREFIX) :].partition("_")[0]
    return id if secret.startswith(PREFIX) and len(id) == 8 and id.isalnum() else ""
