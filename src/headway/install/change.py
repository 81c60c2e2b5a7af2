"""A planned change to one of the user's files, which can be shown before it is applied."""

import difflib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

from headway.install import InstallError


@dataclass(frozen=True)
class Change:
    """The file's text before and after. None means that there is no file."""

    path: Path
    before: str | None
    after: str | None
    removes_folder: bool = False
    """Also remove the file's folder, if that is left empty."""
    warning: str | None = None
    """Something for the user to know, whether or not the file changes."""
    next_step: str | None = None
    """What the user must still do for the change to take effect."""

    @property
    def is_needed(self) -> bool:
        return self.before != self.after

    def diff(self) -> list[str]:
        before, after = ((text or "").removeprefix("\ufeff").splitlines() for text in (self.before, self.after))
        return list(difflib.unified_diff(before, after, str(self.path), str(self.path), n=1, lineterm=""))

    def apply(self) -> None:
        if not self.is_needed:
            return
        if read_exact(self.path) != self.before:
            raise InstallError(f"{self.path} was changed meanwhile, so it is left as it is; run the command again")
        # Settings are often a symlink into a dotfiles repository, and the link must survive.
        target = Path(os.path.realpath(self.path))
        if self.before is not None and not os.access(target, os.W_OK):
            raise InstallError(f"{target} is read-only")
        with file_errors(target):
            if self.after is None:
                target.unlink()
            else:
                _write_atomically(target, self.after.encode())
        if self.removes_folder:
            with suppress(OSError):
                self.path.parent.rmdir()


def read_exact(path: Path) -> str | None:
    """Return a file's text with its byte-order mark and line endings unchanged, or None if it does not exist."""
    with file_errors(path):
        try:
            return path.read_bytes().decode()
        except FileNotFoundError:
            return None
        except UnicodeDecodeError:
            raise InstallError(f"{path} is not UTF-8 text") from None


@contextmanager
def file_errors(path: Path) -> Iterator[None]:
    """Turn an OSError into an InstallError that names the path."""
    try:
        yield
    except OSError as error:
        raise InstallError(f"{path}: {error.strerror or error}") from None


def _write_atomically(target: Path, data: bytes) -> None:
    """Replace the file, keeping its owner and mode. No reader sees half of it, and a full disk leaves the old one."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=target.parent, prefix=f".{target.name}.", delete=False) as temporary:
        try:
            temporary.write(data)
            temporary.flush()
            os.fsync(temporary.fileno())
            if target.exists():
                old = target.stat()
                if os.geteuid() == 0:
                    os.fchown(temporary.fileno(), old.st_uid, old.st_gid)
                os.fchmod(temporary.fileno(), stat.S_IMODE(old.st_mode))
            os.replace(temporary.name, target)
        finally:
            Path(temporary.name).unlink(missing_ok=True)
