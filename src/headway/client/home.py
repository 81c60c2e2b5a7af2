"""The data folder and the small files in it, shared by the server and the code inside agents."""

import os
import sys


def data_folder() -> str:
    """Return HEADWAY_DATA, or the platform's user data folder. platformdirs is too slow to import in a hook."""
    if chosen := os.environ.get("HEADWAY_DATA"):
        return os.path.abspath(os.path.expanduser(chosen))
    return default_folder()


def default_folder() -> str:
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
    elif sys.platform == "darwin":
        base = os.path.expanduser("~/Library/Application Support")
    else:
        base = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return os.path.join(base, "headway")


def key(folder: str) -> bytes:
    """Return this host's secret key for fingerprints, creating it on first use."""
    path = os.path.join(folder, "key")
    if not os.path.exists(path):
        os.makedirs(folder, 0o700, exist_ok=True)
        temporary = f"{path}.{os.urandom(6).hex()}"
        write_private(temporary, os.urandom(32).hex().encode() + b"\n", durable=True)
        try:
            os.link(temporary, path)  # A link never overwrites, so racing processes end up with the same key.
        except FileExistsError:
            pass
        finally:
            os.unlink(temporary)
    with open(path, "rb") as file:
        return file.read().strip()


def key_or_temporary(folder: str) -> bytes:
    """Return the key, or a random one if the folder cannot be used. Calls are compared only within a run."""
    try:
        return key(folder)
    except OSError:
        return os.urandom(32)


def server_url(folder: str) -> str | None:
    """Return HEADWAY_URL, or the address that this folder's server wrote. A default port could be anyone's."""
    url = os.environ.get("HEADWAY_URL", "").strip() or read_text(os.path.join(folder, "url")) or ""
    return url.rstrip("/") or None


def read_text(path: str) -> str | None:
    """Return a small file's stripped text, or None if it is empty or unreadable."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace").strip() or None
    except OSError:
        return None


def write_private(path: str, data: bytes, *, durable: bool = False) -> None:
    """Create a file that only its owner can read."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
